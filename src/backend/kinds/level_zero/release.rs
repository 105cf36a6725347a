//! The name that Intel gives a release of its driver, such as 22.43.24595. The API says only 1.3.24595.

use regex::bytes::Regex;

/// Of the driver that this process has loaded, which holds the name as a string.
pub fn of_loaded_driver(api_version: &str) -> Option<String> {
    let maps = std::fs::read_to_string("/proc/self/maps").ok()?;
    let line = maps.lines().find(|line| line.contains("/libze_intel_gpu.so"))?;
    find(&std::fs::read(&line[line.find('/')?..]).ok()?, api_version)
}

/// A year and a week, before the build number that both versions share.
fn find(library: &[u8], api_version: &str) -> Option<String> {
    let build: u32 = api_version.rsplit('.').next()?.parse().ok()?;
    let pattern =
        Regex::new(&format!(r"(?-u)[^0-9.]([0-9]{{2}}\.[0-9]{{1,2}}\.0*{build}(\.[0-9]+)?)\x00")).ok()?;
    Some(String::from_utf8_lossy(&pattern.captures(library)?[1]).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_with_the_drivers_own_build_number_counts() {
        let library = b"\xff\x0012.55.8\x001.3.24595\x0022.43.24595\x0024.9.028717.12\x00";
        assert_eq!(find(library, "1.3.24595").unwrap(), "22.43.24595");
        assert_eq!(find(library, "1.3.28717").unwrap(), "24.9.028717.12");
        assert_eq!(find(library, "1.3.2459"), None);
    }
}
