//! Puts JSON together, with its index, so that what is copied need not be read again.

use super::{
    Index, Json,
    index::{Span, plain_length},
};

/// A value in the making. Inside an object, keys and values must take turns.
pub struct Writer {
    /// Each value is followed by a comma, until it turns out to be a key or the last.
    text: String,
    /// `None` if nobody needs them, or if what is copied has none.
    spans: Option<Vec<Span>>,
}

impl Default for Writer {
    fn default() -> Self {
        Self { text: String::with_capacity(256), spans: None }
    }
}

impl Writer {
    /// For a changed copy of `like`, which is all that it may [`copy`](Self::copy) from.
    pub fn sized_for(like: Json<'_>) -> Self {
        let text = String::with_capacity(like.text().len() + 256);
        let spans = || Vec::with_capacity(like.extent() as usize + 16);
        Self { text, spans: (!like.index.spans.is_empty()).then(spans) }
    }

    pub fn copy(&mut self, value: Json<'_>) {
        if let Some(spans) = &mut self.spans {
            let (from, to) = (value.span.start as usize, self.text.len());
            let moved = |span: &Span| {
                let [start, end] = [span.start, span.end].map(|offset| offset as usize - from + to);
                Span::new(start, end, span.within as usize)
            };
            let copied = &value.index.spans[value.at as usize..][..value.extent() as usize];
            spans.extend(copied.iter().map(moved));
        }
        self.text.push_str(value.text());
        self.text.push(',');
    }

    pub fn string(&mut self, value: &str) {
        let start = self.text.len();
        push_string(&mut self.text, value);
        let end = self.text.len();
        if let Some(spans) = &mut self.spans {
            spans.push(Span::new(start, end, end - start - 2 - value.len()));
        }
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
        let (start, slot) = (self.text.len(), self.spans.as_ref().map_or(0, Vec::len));
        if let Some(spans) = &mut self.spans {
            spans.push(Span::default());
        }
        self.text.push(open);
        fill(self);
        if self.text.ends_with(',') {
            self.text.pop();
        }
        self.text.push(close);
        if let Some(spans) = &mut self.spans {
            spans[slot] = Span::new(start, self.text.len(), spans.len() - slot - 1);
        }
        self.text.push(',');
    }

    pub fn into_text(mut self) -> String {
        self.text.pop();
        self.text
    }

    /// Calls `look` with the value that was written.
    pub fn read<T>(mut self, look: impl FnOnce(Json<'_>) -> T) -> T {
        let (spans, text) = (self.spans.take(), self.into_text());
        let index = match spans {
            Some(spans) => Index::with_spans(&text, spans),
            None => Index::of(&text).unwrap_or_else(|_| Index::with_spans(&text, Vec::new())),
        };
        look(index.root())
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
