//! The closure of a pin with `dependencies`: its package, and all that this needs.
//!
//! A lock lists each [`PackageFile`] of the closure under a name that is the same on every mirror.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ecosystem {
    Conda,
    Deb,
}

/// Written `CHANNEL/PLATFORM/NAME-VERSION-BUILD.conda`, or `NAME_VERSION_PLATFORM.deb`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PackageFile {
    pub name: String,
    pub version: String,
    pub platform: String,
    /// Empty for Debian, and for a channel at the top of its server.
    pub channel: String,
    /// Empty for Debian.
    pub build: String,
    pub file: String,
}

impl PackageFile {
    /// Each part is safe to give to a client: none is an option, a URL or a way up.
    pub fn parse(ecosystem: Ecosystem, text: &str) -> Option<Self> {
        if !text.split('/').all(is_client_word) {
            return None;
        }
        let (folder, file) = text.rsplit_once('/').unwrap_or(("", text));
        let (name, version, build, channel, platform) = match ecosystem {
            Ecosystem::Conda => {
                let stem = file.strip_suffix(".conda").or(file.strip_suffix(".tar.bz2"))?;
                let (rest, build) = stem.rsplit_once('-').filter(|(_, build)| !build.is_empty())?;
                let (name, version) = rest.rsplit_once('-').filter(|_| !text.contains([':', '=']))?;
                let (channel, platform) = folder.rsplit_once('/').unwrap_or(("", folder));
                (name, version, build, channel, platform)
            }
            Ecosystem::Deb => match text.strip_suffix(".deb")?.split('_').collect::<Vec<_>>()[..] {
                [name, version, platform] if folder.is_empty() => (name, version, "", "", platform),
                _ => return None,
            },
        };
        (![name, version, platform].contains(&"")).then(|| Self {
            name: name.into(),
            version: version.into(),
            platform: platform.into(),
            channel: channel.into(),
            build: build.into(),
            file: file.into(),
        })
    }

    /// Whether this is what a pin asks for. `package` may be `CHANNEL::NAME` or `NAME:ARCH`, and `version` may
    /// be `VERSION=BUILD`.
    pub fn is(&self, package: &str, version: Option<&str>) -> bool {
        let name = package.rsplit("::").next().and_then(|it| it.split(':').next()).unwrap_or(package);
        let same_version = |wanted: &str| match wanted.split_once('=') {
            _ if self.build.is_empty() => wanted == self.version,
            Some((wanted, build)) => same_to_conda(wanted, &self.version) && build == self.build,
            None => same_to_conda(wanted, &self.version),
        };
        name.eq_ignore_ascii_case(&self.name) && version.is_none_or(same_version)
    }

    /// Whether it is built for another processor than `arch`, which is in Rust's spelling.
    pub fn is_foreign_to(&self, arch: &str) -> bool {
        let built_for = match self.platform.as_str() {
            "linux-64" | "amd64" => "x86_64",
            "linux-aarch64" | "arm64" => "aarch64",
            _ => return false,
        };
        built_for != arch
    }
}

impl fmt::Display for PackageFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.build.is_empty(), self.channel.is_empty()) {
            (true, _) => f.write_str(&self.file),
            (false, true) => write!(f, "{}/{}", self.platform, self.file),
            (false, false) => write!(f, "{}/{}/{}", self.channel, self.platform, self.file),
        }
    }
}

/// To conda, 7.1 is 7.1.0 and 2024.01 is 2024.1.
fn same_to_conda(a: &str, b: &str) -> bool {
    let parts = |version: &str| {
        let parts = version.split(['.', '_']).map(|part| part.trim_start_matches('0').to_ascii_lowercase());
        parts.collect::<Vec<_>>().join(".").trim_end_matches('.').to_owned()
    };
    parts(a) == parts(b)
}

/// A package client must not take the word for an option, a path or a URL.
pub(super) fn is_client_word(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && word.chars().all(|c| c.is_ascii_alphanumeric() || "._-+~:!=".contains(c))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::Ecosystem::{Conda, Deb};
    use super::*;

    #[test]
    fn a_file_is_known_by_its_package_and_version() {
        let (mutex, llvm) =
            ("forge/linux-64/_openmp_mutex-4.5.0-2_gnu.conda", "libllvm15_1:15.0-4+b1_amd64.deb");
        for (ecosystem, text, package, version, expected) in [
            (Conda, mutex, "_openmp_mutex", None, true),
            (Conda, mutex, "forge::_openmp_mutex", Some("4.5"), true),
            (Conda, mutex, "_openmp_mutex", Some("4.5.0=2_gnu"), true),
            (Conda, mutex, "_openmp_mutex", Some("4.5.0=3_gnu"), false),
            (Conda, mutex, "_openmp_mutex", Some("4.50"), false),
            (Conda, "noarch/a-b-1-0.tar.bz2", "a", None, false),
            (Conda, "forge/label/rc/noarch/a-b-1-0.tar.bz2", "A-B", Some("1"), true),
            (Deb, llvm, "libllvm15:amd64", Some("1:15.0-4+b1"), true),
            (Deb, llvm, "libllvm15", Some("1:15.0-4"), false),
        ] {
            let file = PackageFile::parse(ecosystem, text).unwrap();
            assert_eq!((file.is(package, version), file.to_string()), (expected, text.into()), "{version:?}");
        }
        let llvm = PackageFile::parse(Deb, llvm).unwrap();
        assert!(llvm.is_foreign_to("aarch64") && !llvm.is_foreign_to("x86_64"));
    }

    #[test]
    fn a_name_that_could_mislead_a_client_is_refused() {
        for text in
            ["a-1-0.conda", "../noarch/a-1-0.conda", "http://h/noarch/a-1-0.conda", "noarch/-a-1-0.conda"]
        {
            assert_eq!(PackageFile::parse(Conda, text), None, "{text}");
        }
        for text in ["-o_1_all.deb", "pool/a_1_all.deb", "a_1.deb", "a__all.deb", "a b_1_all.deb"] {
            assert_eq!(PackageFile::parse(Deb, text), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(7), cases: 2000, ..Default::default() })]

        #[test]
        fn what_is_read_is_written_back_the_same(text in "([a.]{0,2}/){0,3}([a1é:]{0,2}[-_]){1,3}a{0,2}\\.(conda|deb)") {
            for file in [Conda, Deb].into_iter().filter_map(|it| PackageFile::parse(it, &text)) {
                prop_assert_eq!(file.to_string(), text.as_str());
            }
        }
    }
}
