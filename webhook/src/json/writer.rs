//! Puts JSON together, with its index, so that what is copied need not be read again.

use super::{
    Index, Json,
    index::{Span, plain_length},
};

/// A value in the making. Inside an object, keys and values must take turns.
pub struct Writer {
    /// Each value is followed by a comma, until it turns out to be a key or the last.
    text: String,
    spans: Vec<Span>,
}

impl Default for Writer {
    fn default() -> Self {
        Self { text: String::with_capacity(256), spans: Vec::with_capacity(32) }
    }
}

impl Writer {
    /// With room for a little more than `like`.
    pub fn sized_for(like: Json<'_>) -> Self {
        let text = String::with_capacity(like.text().len() + 256);
        Self { text, spans: Vec::with_capacity(like.after() - like.at + 16) }
    }

    pub fn copy(&mut self, value: Json<'_>) {
        let (from, to) = (value.span().start as usize, self.text.len());
        let moved = |span: &Span| {
            let [start, end] = [span.start, span.end].map(|offset| offset as usize - from + to);
            Span::new(start, end, span.within as usize)
        };
        self.spans.extend(value.index.spans[value.at..value.after()].iter().map(moved));
        self.text.push_str(value.text());
        self.text.push(',');
    }

    pub fn string(&mut self, value: &str) {
        let start = self.text.len();
        push_string(&mut self.text, value);
        let end = self.text.len();
        self.spans.push(Span::new(start, end, end - start - 2 - value.len()));
        self.text.push(',');
    }

    pub fn copy_member(&mut self, key: Json<'_>, value: Json<'_>) {
        self.copy(key);
        self.colon();
        self.copy(value);
    }

    pub fn key(&mut self, key: &str) {
        self.string(key);
        self.colon();
    }

    fn colon(&mut self) {
        self.text.pop();
        self.text.push(':');
    }

    pub fn object(&mut self, fill: impl FnOnce(&mut Self)) {
        self.container(['{', '}'], fill);
    }

    pub fn list(&mut self, fill: impl FnOnce(&mut Self)) {
        self.container(['[', ']'], fill);
    }

    fn container(&mut self, [open, close]: [char; 2], fill: impl FnOnce(&mut Self)) {
        let (start, slot) = (self.text.len(), self.spans.len());
        self.spans.push(Span::default());
        self.text.push(open);
        fill(self);
        if self.text.ends_with(',') {
            self.text.pop();
        }
        self.text.push(close);
        self.spans[slot] = Span::new(start, self.text.len(), self.spans.len() - slot - 1);
        self.text.push(',');
    }

    pub fn into_text(mut self) -> String {
        self.text.pop();
        self.text
    }

    /// Calls `look` with the value that was written.
    pub fn read<T>(self, look: impl FnOnce(Json<'_>) -> T) -> T {
        look(Index { text: &self.text, spans: self.spans }.root())
    }
}

/// Appends `value` in quotes. Nearly none needs an escape, and `serde_json` looks byte by byte.
pub fn push_string(out: &mut String, value: &str) {
    if plain_length(value.as_bytes()) == value.len() {
        out.push('"');
        out.push_str(value);
        out.push('"');
    } else {
        out.push_str(&serde_json::Value::from(value).to_string());
    }
}
