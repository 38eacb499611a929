pub mod kafka;
pub mod operators;
pub mod outputs;

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output};
use std::time::{Duration, Instant};

use tempfile::TempDir;

pub fn repository() -> PathBuf {
    Path::new(&std::env::var("CARGO_MANIFEST_DIR").unwrap()).parent().unwrap().to_owned()
}

/// Passes on what a test needs. Without it the test is skipped loudly, or fails in CI.
pub fn needs<T>(what: &str, found: Option<T>) -> Option<T> {
    if found.is_none() {
        assert!(std::env::var_os("CI").is_none(), "this test needs {what}");
        // Unlike eprintln, this gets past the test runner's capture.
        let notice = format!("SKIPPED {}: it needs {what}\n", std::thread::current().name().unwrap());
        std::io::stderr().write_all(notice.as_bytes()).unwrap();
    }
    found
}

pub fn outside_data() -> Option<PathBuf> {
    let folder = repository().join("../shared");
    needs("outside data in ../shared", folder.join("data").is_dir().then_some(folder))
}

pub fn wait_until(what: &str, mut done: impl FnMut() -> bool) {
    // The optimised build is the one that runs the long tests.
    let (started, patience) =
        (Instant::now(), Duration::from_secs(if cfg!(debug_assertions) { 120 } else { 600 }));
    while !done() {
        assert!(started.elapsed() < patience, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

fn text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap()
}

pub fn succeed(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(status.success(), "{command:?}: {}", text(stderr));
    text(stdout)
}

/// A scratch folder in which the binary runs, with settings of its own.
pub struct Sandbox {
    folder: TempDir,
    settings: Vec<(String, String)>,
}

impl Sandbox {
    pub fn new() -> Self {
        Self { folder: TempDir::new().unwrap(), settings: Vec::new() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn set(&mut self, setting: &str, value: &str) -> &mut Self {
        self.settings
            .push((format!("FLOWSEER_{}", setting.replace('.', "__").to_uppercase()), value.to_owned()));
        self
    }

    fn command(&self, arguments: &str) -> Command {
        let binary = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("flowseer");
        let mut command = Command::new(binary);
        command
            .args(arguments.split_whitespace())
            .current_dir(self.folder.path())
            .envs(self.settings.iter().cloned());
        command
    }

    /// Returns standard output.
    pub fn run(&self, arguments: &str) -> String {
        succeed(&mut self.command(arguments))
    }

    /// Returns standard error.
    pub fn log_of(&self, arguments: &str) -> String {
        let output = self.command(arguments).output().unwrap();
        assert!(output.status.success(), "{}", text(output.stderr));
        text(output.stderr)
    }

    /// Expects exit code 1 and one error, which holds all of `phrases`.
    #[track_caller]
    pub fn refuses(&self, arguments: &str, phrases: &[&str]) {
        let output = self.command(arguments).output().unwrap();
        let log = text(output.stderr);
        assert_eq!(
            (output.status.code(), log.lines().filter(|line| line.starts_with("error: ")).count()),
            (Some(1), 1),
            "{log}"
        );
        let error = log.split_once("error: ").unwrap().1;
        phrases.iter().for_each(|phrase| assert!(error.contains(phrase), "{phrase:?} is not in: {error}"));
    }

    pub fn start(&self, arguments: &str) -> Process {
        let (log, path) = tempfile::NamedTempFile::new_in(self.folder.path()).unwrap().keep().unwrap();
        let child =
            self.command(arguments).stdout(File::try_clone(&log).unwrap()).stderr(log).spawn().unwrap();
        Process { child, log: path }
    }

    pub fn python(&self, script: &Path, arguments: &str) -> String {
        let python = Path::new(&std::env::var("FLOWSEER_CACHE").expect("run this through ./just"))
            .join("python/bin/python");
        succeed(
            Command::new(python)
                .arg("-B")
                .arg(script)
                .args(arguments.split_whitespace())
                .current_dir(self.folder.path()),
        )
    }

    pub fn scores(&self, folder: &str) -> serde_json::Value {
        serde_json::from_str(&self.read(&format!("{folder}/scores.json"))).unwrap()
    }
}

/// Killed when dropped.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    pub fn signal(&self, name: &str) {
        succeed(Command::new("sh").arg("-c").arg(format!("kill -{name} {}", self.child.id())));
    }

    pub fn assert_running(&mut self) {
        assert_eq!(self.child.try_wait().unwrap(), None, "{}", self.log());
    }

    /// Sends SIGTERM, expects a clean exit, and returns the log.
    pub fn stop(mut self) -> String {
        self.signal("TERM");
        wait_until("the process has stopped", || self.child.try_wait().unwrap().is_some());
        assert!(self.child.wait().unwrap().success(), "{}", self.log());
        self.log()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
        if std::thread::panicking() {
            eprintln!("{}", self.log());
        }
    }
}
