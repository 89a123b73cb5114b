use crate::output::{Output, table};
use offlow::Result;
use offlow::shell::{CacheEntry, readable_bytes};
use serde_json::json;
use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Cache {
    /// List the entries, the most recently used first
    List,
    /// Remove every entry
    Clear,
}

impl Cache {
    pub fn run(self, output: Output) -> Result<ExitCode> {
        let cache = offlow::shell::Cache::open()?;
        let folder = cache.folder().display().to_string();
        if let Self::Clear = self {
            let removed = cache.clear()?;
            return output.result(
                format!("removed {} from {folder}", counted(removed)),
                &json!({ "folder": folder, "removed": removed }),
            );
        }
        let (entries, limit) = (cache.entries(), cache.limit_bytes());
        let bytes: u64 = entries.iter().map(|entry| entry.bytes).sum();
        let text = table("", &entries.iter().map(row).collect::<Vec<_>>())
            + &format!(
                "{} in {folder}: {} of {}",
                counted(entries.len()),
                readable_bytes(bytes),
                readable_bytes(limit)
            );
        output.result(text, &json!({ "folder": folder, "bytes": bytes, "limit_bytes": limit, "entries": entries }))
    }
}

fn counted(entries: usize) -> String {
    format!("{entries} {}", if entries == 1 { "entry" } else { "entries" })
}

fn row(entry: &CacheEntry) -> [String; 4] {
    let (unit, seconds) = [("days", 2 * 86400), ("h", 3600), ("min", 60)]
        .into_iter()
        .find(|(_, from)| entry.idle_s >= *from)
        .unwrap_or(("s", 1));
    let idle = entry.idle_s / seconds.min(86400);
    [entry.key[..12].into(), entry.source.clone(), readable_bytes(entry.bytes), format!("used {idle} {unit} ago")]
}
