//! Asks a launcher for the job's name and size, in version 1 of PMI's wire protocol.

use std::io::{self, BufRead, BufReader, Read, Write};

/// PMI's own limit on a line.
const LINE_BYTES: u64 = 1024;
/// Hydra follows its first answer with three lines that repeat it.
const MOST_LINES: usize = 16;

/// What a launcher says of its job.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Answer {
    /// No other job has it.
    pub name: Option<String>,
    /// Only a caller that has introduced itself is told.
    pub size: Option<u32>,
}

/// `id` introduces a caller that has dialled `PMI_PORT`. The launcher closes the stream afterwards.
pub fn ask(stream: impl Read + Write, id: Option<u32>) -> io::Result<Answer> {
    let (mut stream, mut answer) = (BufReader::new(stream), Answer::default());
    let mut exchange = |request: &str, reply: &str| {
        stream.get_mut().write_all(format!("cmd={request}\n").as_bytes())?;
        for _ in 0..MOST_LINES {
            let mut line = String::new();
            stream.by_ref().take(LINE_BYTES).read_line(&mut line)?;
            let field = |key| line.split_whitespace().find_map(|word| word.strip_prefix(key));
            answer.name = field("kvsname=").map(str::to_owned).or(answer.name.take());
            answer.size = field("size=").and_then(|size| size.parse().ok()).or(answer.size);
            if field("cmd=") == Some(reply) {
                return Ok(());
            }
        }
        Err(io::Error::other(format!("there was no {reply}")))
    };
    id.map_or(Ok(()), |id| exchange(&format!("initack pmiid={id}"), "initack"))?;
    exchange("init pmi_version=1 pmi_subversion=1", "response_to_init")?;
    exchange("get_my_kvsname", "my_kvsname")?;
    // Without it, the launcher would take this process's exit for a crash.
    exchange("finalize", "finalize_ack")?;
    Ok(answer)
}
