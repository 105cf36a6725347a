//! What holds for any text, and for any stack.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::{read, signature};

/// Pieces of every style, so that random texts reach deep into the parser.
const PIECES: [&str; 40] = [
    "#0 ",
    "#1 ",
    "frame #0: ",
    "0x7f0012 ",
    "0xffffffffffffffffff ",
    "in ",
    "?? ",
    "(",
    ")",
    "<",
    ">",
    "{",
    "}",
    "[",
    "]",
    " from ",
    " at ",
    "/lib/libc.so.6",
    "libacme.so",
    "+0x12",
    "f.c:3",
    "\n",
    "\n\n",
    "operator",
    "_ZN1a",
    "é",
    "\"",
    "::",
    "exit",
    "main",
    "abort",
    "<signal handler called>",
    "Thread 1 (",
    "Process:",
    "<<<(",
    "Program received signal SIGSEGV",
    "7f0000-7f1000 r-xp ffffffffff /x.so",
    "crash_handler",
    "`",
    "   ",
];

fn functions() -> impl Strategy<Value = Vec<String>> {
    prop::collection::vec("acme::[A-Z][a-z]{2,9}::do_[a-z]{1,9}", 1..6)
}

fn gdb(functions: &[String], base: u64, folder: &str, arguments: &str) -> String {
    let frames = functions.iter().zip(0..).map(|(function, n): (_, u64)| {
        format!(
            "#{n}  {:#018x} in {function}{arguments} () from /{folder}/libacme.so.{}\n",
            base + n * 64,
            base % 9
        )
    });
    frames.collect()
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::with_cases(200) })]

    #[test]
    fn any_text_is_read(pieces in prop::collection::vec(prop::sample::select(&PIECES[..]), 0..60), noise in ".{0,40}") {
        let crash = read(&(pieces.concat() + &noise));
        prop_assert!(crash.signature.is_none_or(|signature| signature.len() == 12));
        prop_assert!(crash.function.is_none_or(|function| !function.is_empty() && !function.contains('\n')));
    }

    #[test]
    fn addresses_paths_versions_and_arguments_do_not_count(
        functions in functions(),
        base in 0x1000..1_u64 << 47,
        folder in "[a-z0-9./ -]{0,20}",
        arguments in r"(<int, std::vector<[a-z]{1,5}> >)?\((unsigned long const\*)?\)( const)?",
    ) {
        prop_assert_eq!(signature(&gdb(&functions, base, &folder, &arguments)), signature(&gdb(&functions, 4096, "x", "")));
    }

    #[test]
    fn a_terminals_wrapping_does_not_count(functions in functions(), width in 60..120_usize) {
        let whole = gdb(&functions, 0x7f00_0000, "opt/runtimes/acme-2025/lib", "(unsigned long, void*) const");
        let lines = whole.lines().flat_map(|line| line.as_bytes().chunks(width));
        let wrapped: String = lines.map(|line| String::from_utf8_lossy(line) + "\n").collect();
        prop_assert_eq!(signature(&wrapped), signature(&whole), "{}", wrapped);
    }

    #[test]
    fn another_top_function_is_another_bug(mut functions in functions()) {
        let before = signature(&gdb(&functions, 4096, "x", ""));
        functions[0].push('2');
        prop_assert_ne!(signature(&gdb(&functions, 4096, "x", "")), before);
    }
}
