//! What is installed around the binary. A wheel puts it into a Python environment, beside ONNX Runtime.

use std::path::PathBuf;

const LIBRARY: &str = "libonnxruntime.so";

/// The environment that holds the binary, and then the one that is active.
fn roots() -> impl Iterator<Item = PathBuf> {
    let own = std::env::current_exe().ok().and_then(|binary| Some(binary.ancestors().nth(2)?.to_owned()));
    own.into_iter().chain(std::env::var_os("VIRTUAL_ENV").map(PathBuf::from))
}

fn starting_with(folder: PathBuf, start: &str) -> impl Iterator<Item = PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries
        .filter(move |entry| entry.file_name().to_string_lossy().starts_with(start))
        .map(|entry| entry.path())
}

/// If none is found, the bare name leaves the search to the loader.
pub fn onnx_runtime() -> PathBuf {
    let named = std::env::var_os("ORT_DYLIB_PATH").filter(|path| !path.is_empty()).map(PathBuf::from);
    let pythons = roots().flat_map(|root| starting_with(root.join("lib"), "python3"));
    let packages =
        pythons.flat_map(|python| ["site-packages", "dist-packages"].map(|name| python.join(name)));
    let mut installed =
        packages.flat_map(|packages| starting_with(packages.join("onnxruntime/capi"), LIBRARY));
    named.or_else(|| installed.next()).unwrap_or(LIBRARY.into())
}

/// The system's own Python, beside a binary in /usr/bin, comes after any virtual environment.
pub fn python() -> PathBuf {
    roots()
        .find(|root| root.join("pyvenv.cfg").exists())
        .map_or("python3".into(), |root| root.join("bin/python3"))
}
