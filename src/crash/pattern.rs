//! Compiles each regex once.

/// A regex that is compiled when it is first used.
macro_rules! pattern {
    ($($part:literal),+ $(,)?) => {{
        static REGEX: std::sync::LazyLock<regex::Regex> = std::sync::LazyLock::new(|| {
            regex::Regex::new(concat!($($part),+)).expect("the tests compile every pattern")
        });
        &*REGEX
    }};
}
pub(super) use pattern;
