//! libFuzzer over the parser that the variable PARSER names. `./just fuzz` runs it.

#![no_main]

use std::sync::LazyLock;

use flowseer_decoding::exercise::{ALL, Exercise};

static EXERCISE: LazyLock<Exercise> = LazyLock::new(|| {
    let wanted = std::env::var("PARSER").expect("PARSER names a parser");
    ALL.iter().find(|(name, _)| *name == wanted).expect("there is such a parser").1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| EXERCISE(input));
