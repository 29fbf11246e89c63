//! The API's messages as JSON: protobuf's mapping, with every field present and integers as numbers.

use std::fmt::Write as _;
use std::io::Write as _;
use std::sync::LazyLock;

use anyhow::{Context, Result};
use farwin_proto::introspection::SCHEMA;
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, SerializeOptions};
use serde_json::Value;

/// `name` is that of the message's type in `farwin.v1`.
pub fn of(name: &str, message: &impl Message) -> Result<Value> {
    static POOL: LazyLock<Option<DescriptorPool>> =
        LazyLock::new(|| DescriptorPool::decode(SCHEMA).ok());
    let kind =
        POOL.as_ref().and_then(|pool| pool.get_message_by_name(&format!("farwin.v1.{name}")));
    let kind = kind.with_context(|| format!("the schema has no {name}"))?;
    let options =
        SerializeOptions::new().skip_default_fields(false).stringify_64_bit_integers(false);
    let mut value = DynamicMessage::decode(kind, &message.encode_to_vec()[..])?
        .serialize_with_options(serde_json::value::Serializer, &options)?;
    // The commands fetch every page.
    value.as_object_mut().map(|fields| fields.remove("nextPageToken"));
    Ok(value)
}

pub fn list(name: &str, messages: &[impl Message]) -> Result<Value> {
    messages.iter().map(|message| of(name, message)).collect()
}

/// Prints one line of ASCII, since JSON by itself lets some terminal controls through.
pub fn print(value: &Value) -> Result<()> {
    let mut line = String::new();
    for unit in value.to_string().encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ b' '..=b'~') => line.push(byte.into()),
            _ => write!(line, "\\u{unit:04x}")?,
        }
    }
    Ok(writeln!(std::io::stdout(), "{line}")?)
}
