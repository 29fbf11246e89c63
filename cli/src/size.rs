//! Sizes, as people type them.

/// As for `dd`: `k` and `KiB` are 1,024 bytes, and `kB` is 1,000.
pub fn parse(text: &str) -> Result<usize, String> {
    let text = text.trim();
    let rules = parse_size::Config::new();
    let rules = if text.ends_with(['b', 'B']) { rules.with_decimal() } else { rules.with_binary() };
    let size = rules.parse_size(text).ok().and_then(|size| usize::try_from(size).ok());
    size.ok_or_else(|| format!("{text:?} is not a size such as 4096, 64k, 1.5GiB or 2 GB"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_type_them() {
        for (text, size) in [
            ("4096", 4096),
            ("64k", 64 << 10),
            (" 64 K\n", 64 << 10),
            ("64kb", 64_000),
            ("1.5GiB", 3 << 29),
            ("1.5gib", 3 << 29),
            ("2 GB", 2_000_000_000),
            ("512B", 512),
        ] {
            assert_eq!(parse(text), Ok(size), "{text}");
        }
        for text in ["", "k", "-1", "1,5G", "ten", "4 parsecs", "99999999999T"] {
            assert!(parse(text).unwrap_err().contains("is not a size"), "{text}");
        }
    }
}
