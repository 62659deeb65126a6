//! Request bodies of a given size.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use serde_json::json;

const MESSAGE_BYTES: usize = 4096;

/// Prose and code, so that escapes are as common as in an agent's prompt: one in about 20 bytes.
const LINES: [&str; 8] = [
    "The service reads its settings once at start-up and reports each problem that it finds.\n",
    "    if response.status != 200:\n        raise ValueError(f\"unexpected status {response.status}\")\n",
    "Please explain why the second test fails, and suggest the smallest change that fixes it.\n",
    "{\"tool\": \"read_file\", \"arguments\": {\"path\": \"src/main.py\", \"lines\": [1, 200]}}\n",
    "def parse(text: str) -> list[int]:\n    return [int(word) for word in re.split(r\"\\s+\", text)]\n",
    "Die Größe der Anfrage spielt keine Rolle, solange sie unter der Grenze bleibt.\n",
    "for (index, item) in items.iter().enumerate() {\n\ttotal += weights[index] * item.cost;\n}\n",
    "A longer paragraph has no escapes at all until its end, which is how most prose looks.\n\n",
];

/// A streaming chat request of about `size` bytes. `model` follows the messages, as it does in
/// requests from OpenAI's client, so a reader has to get through them all.
pub fn chat_request(model: &str, size: usize, max_tokens: u32) -> Bytes {
    let mut random = fastrand::Rng::with_seed(size as u64);
    let (mut messages, mut left) = (Vec::new(), size);
    while left > 0 {
        let mut content = String::new();
        // Escaping adds about a sixteenth.
        while content.len() < left.min(MESSAGE_BYTES) * 15 / 16 {
            content += LINES[random.usize(..LINES.len())];
        }
        let role = ["user", "assistant"][messages.len() % 2];
        let message = json!({"role": role, "content": content}).to_string();
        left = left.saturating_sub(message.len());
        messages.push(message);
    }
    let (messages, model) = (messages.join(","), json!(model));
    format!(
        r#"{{"messages":[{messages}],"model":{model},"max_tokens":{max_tokens},"stream":true}}"#
    )
    .into()
}

/// `body` with a new start to its first text at every other call, so half the prompts are cold.
pub(super) fn next_prompt(body: &Bytes) -> Bytes {
    const TEXT: &[u8] = br#""content":""#;
    static CALLS: AtomicU64 = AtomicU64::new(0);
    let Some(at) = memchr::memmem::find(body, TEXT) else { return body.clone() };
    let (head, tail) = body.split_at(at + TEXT.len());
    [head, format!("{} ", CALLS.fetch_add(1, Relaxed) / 2).as_bytes(), tail].concat().into()
}
