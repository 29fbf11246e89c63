//! Paging. A token is the key of the last item given, so a list may change between pages without
//! an item being skipped or repeated.

use prost::Message;
use tonic::Status;

const USUAL_ITEMS: usize = 100;
const MOST_ITEMS: usize = 1000;
/// With the item that crosses it, a page stays within the 4 MiB that clients accept by default.
const MOST_BYTES: usize = 1 << 20;
/// Starts every token, since a key may be empty.
const MARK: char = '>';

/// A key that sorts as `numbers` do.
pub fn key<const N: usize>(numbers: [u64; N]) -> String {
    numbers.map(|number| format!("{number:016x}")).concat()
}

/// The page after `token` of `items`, whose keys ascend, and the token for the next one.
pub fn page<T: Message>(
    items: impl IntoIterator<Item = (String, T)>,
    size: u32,
    token: &str,
) -> Result<(Vec<T>, String), Status> {
    let after = token.strip_prefix(MARK);
    if after.is_none() && !token.is_empty() {
        return Err(Status::invalid_argument("the page token is not one that a list gave"));
    }
    let size = if size == 0 { USUAL_ITEMS } else { MOST_ITEMS.min(size as usize) };
    let (mut page, mut bytes, mut last) = (Vec::new(), 0, String::new());
    for (key, item) in items.into_iter().filter(|(key, _)| Some(key.as_str()) > after) {
        if page.len() == size || bytes >= MOST_BYTES {
            return Ok((page, format!("{MARK}{last}")));
        }
        bytes += item.encoded_len();
        page.push(item);
        last = key;
    }
    Ok((page, String::new()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_resumes_after_an_item_that_has_gone() {
        let list = |numbers: &[u64]| numbers.iter().map(|&n| (key([n]), n)).collect::<Vec<_>>();
        let (first, token) = page(list(&[1, 9, 10, 200]), 2, "").unwrap();
        assert_eq!(first, [1, 9]);
        assert_eq!(page(list(&[10, 200]), 2, &token).unwrap(), (vec![10, 200], String::new()));
        assert!(page(list(&[1]), 2, "made up").is_err());
    }
}
