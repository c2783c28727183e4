//! The regular expressions of rules: RE2's syntax, as the API server has it, and a search that can
//! be stopped.

use std::{fmt, ops::Range};

use cel::common::types::Type;
use parking_lot::Mutex;
use regex_automata::{
    Anchored, Input, MatchKind,
    hybrid::dfa::{Cache, DFA},
    nfa::thompson,
};
use regex_syntax::hir::Hir;

use super::{
    budget::Budget,
    opaque::{HIDDEN_TYPE, Native},
};

/// The most memory for the automaton of a pattern that is written in a rule.
pub const LITERAL_BYTES: usize = 10 << 20;
/// The most memory for the automaton of a pattern that a rule computes.
pub const COMPUTED_BYTES: usize = 1 << 20;
/// The most memory for the states that one search has visited. Beyond it, they are built again.
const CACHE_BYTES: usize = 256 << 10;
/// How many bytes a search reads between two looks at the clock.
const BYTES_PER_STEP: usize = 64;

/// What a pattern is compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// To say whether it matches.
    Test,
    /// To say where, which takes a second automaton.
    Find,
}

/// A compiled regular expression.
#[derive(Debug)]
pub struct Pattern {
    forward: Automaton,
    /// Finds the start of a match from its end.
    reverse: Option<Automaton>,
}

#[derive(Debug)]
struct Automaton {
    dfa: DFA,
    /// The caches of finished searches, for the next ones. There is at most one for each thread.
    caches: Mutex<Vec<Cache>>,
}

/// The budget ran out during a search.
#[derive(Debug)]
pub struct Stopped;

impl Purpose {
    /// The purpose of the pattern that the function `name` takes, if it takes one.
    pub fn of_function(name: &str) -> Option<Self> {
        match name {
            "matches" => Some(Self::Test),
            "find" | "findAll" => Some(Self::Find),
            _ => None,
        }
    }
}

impl Pattern {
    /// Compiles a pattern into automata of at most `most_bytes` each.
    pub fn new(re2: &str, purpose: Purpose, most_bytes: usize) -> Result<Self, String> {
        let tree = regex_syntax::parse(&translate(re2)).map_err(|error| match error {
            regex_syntax::Error::Parse(error) => invalid(error.kind()),
            regex_syntax::Error::Translate(error) => invalid(error.kind()),
            other => invalid(other),
        })?;
        let reverse = (purpose == Purpose::Find).then(|| Automaton::new(&tree, true, most_bytes));
        Ok(Self {
            forward: Automaton::new(&tree, false, most_bytes)?,
            reverse: reverse.transpose()?,
        })
    }

    /// Whether the pattern matches any part of `text`, or `None` if the budget ran out first.
    pub fn is_match(&self, text: &str, budget: &Budget) -> Option<bool> {
        let input = Input::new(text).earliest(true);
        self.forward.search(&input, budget).ok().map(|end| end.is_some())
    }

    /// Finds the first match that starts at or after the byte `from`.
    pub fn find(
        &self,
        text: &str,
        mut from: usize,
        budget: &Budget,
    ) -> Result<Option<Range<usize>>, Stopped> {
        let reverse = self.reverse.as_ref().ok_or(Stopped)?;
        while let Some(end) = self.forward.search(&Input::new(text).range(from..), budget)? {
            // The automaton reads bytes, and so can find an empty match inside a character.
            if text.is_char_boundary(end) {
                let before = Input::new(text).range(from..end).anchored(Anchored::Yes);
                return Ok(reverse.search(&before, budget)?.map(|start| start..end));
            }
            from = text.ceil_char_boundary(end);
        }
        Ok(None)
    }
}

/// A compiled pattern reaches its function as the value of a variable.
impl Native for Pattern {
    const TYPE: &'static Type = HIDDEN_TYPE;
}

fn invalid(cause: impl fmt::Display) -> String {
    format!("the pattern is not valid: {cause}")
}

/// The bytes of the budget that must be free to compile a pattern at run time. Compiling cannot be
/// stopped, so this keeps it off the thread that read the review, and bounds its time too.
pub fn cost_of_compiling(re2: &str, purpose: Purpose) -> usize {
    // A few bytes can name most of Unicode, and ignoring case then takes a walk over all of that.
    let sets_i =
        |group: &str| group.chars().take_while(char::is_ascii_alphabetic).any(|c| c == 'i');
    let ignores_case = re2.split("(?").skip(1).any(sets_i);
    let classes: usize = ["[", r"\p", r"\P"].map(|start| re2.matches(start).count()).iter().sum();
    let folded = if ignores_case { classes } else { 0 };
    let automata = if purpose == Purpose::Find { 2 } else { 1 };
    let fixed = (automata + folded).saturating_mul(COMPUTED_BYTES);
    fixed.saturating_add(re2.len().saturating_mul(16 << 10))
}

impl Automaton {
    fn new(tree: &Hir, is_reverse: bool, most_bytes: usize) -> Result<Self, String> {
        let config = thompson::Config::new()
            .reverse(is_reverse)
            .which_captures(thompson::WhichCaptures::None)
            .nfa_size_limit(Some(most_bytes));
        let nfa = thompson::Compiler::new().configure(config).build_from_hir(tree);
        let config = DFA::config()
            .match_kind(if is_reverse { MatchKind::All } else { MatchKind::LeftmostFirst })
            .cache_capacity(CACHE_BYTES)
            .skip_cache_capacity_check(true);
        let dfa = DFA::builder().configure(config).build_from_nfa(nfa.map_err(invalid)?);
        Ok(Self { dfa: dfa.map_err(invalid)?, caches: Mutex::default() })
    }

    /// Finds where the first match in `input` ends or, in reverse, where it starts.
    fn search(&self, input: &Input<'_>, budget: &Budget) -> Result<Option<usize>, Stopped> {
        let spare = self.caches.lock().pop();
        let mut cache = spare.unwrap_or_else(|| self.dfa.create_cache());
        let found = self.feed(&mut cache, input, budget);
        self.caches.lock().push(cache);
        found
    }

    /// Feeds `input` to the automaton byte by byte. The library's own search cannot be stopped, and
    /// its time grows with the length of the text times the size of the pattern.
    fn feed(
        &self,
        cache: &mut Cache,
        input: &Input<'_>,
        budget: &Budget,
    ) -> Result<Option<usize>, Stopped> {
        let (dfa, is_reverse) = (&self.dfa, self.dfa.get_nfa().is_reverse());
        let start = if is_reverse { DFA::start_state_reverse } else { DFA::start_state_forward };
        let mut state = start(dfa, cache, input).map_err(|_| Stopped)?;
        let mut found = None;
        // A match shows one byte late, so the byte beyond the input is read too.
        for step in 0..=input.get_span().len() {
            if step.is_multiple_of(BYTES_PER_STEP) {
                budget.check(0).map_err(|_| Stopped)?;
            }
            let at = if is_reverse { input.end() - step } else { input.start() + step };
            let next = if is_reverse { at.checked_sub(1) } else { Some(at) };
            state = match next.and_then(|next| input.haystack().get(next)) {
                Some(byte) => dfa.next_state(cache, state, *byte),
                None => dfa.next_eoi_state(cache, state),
            }
            .map_err(|_| Stopped)?;
            if state.is_match() {
                found = Some(at);
            }
            if state.is_dead() || state.is_match() && input.get_earliest() {
                break;
            }
        }
        Ok(found)
    }
}

/// Rewrites the parts of an RE2 pattern that mean something else to the `regex` crates. Above all,
/// their `\w`, `\d`, `\s` and `\b` cover all of Unicode, and RE2's only ASCII.
fn translate(re2: &str) -> String {
    let mut out = String::with_capacity(re2.len());
    let mut rest = re2;
    let mut class: Option<InClass> = None;
    while let Some(first) = rest.chars().next() {
        let (in_class, before) = (class.is_some(), class);
        class = class
            .map(|it| if it == InClass::AfterDash { InClass::Between } else { InClass::AfterChar });
        let (length, replacement) = match first {
            '\\' => {
                if rest[1..].starts_with(|letter| "dDsSwWpP".contains(letter)) {
                    class = class.and(Some(InClass::Between));
                }
                escape(rest, in_class)
            }
            '[' if !in_class => {
                // A `]` at the start of a class stands for itself.
                let opening = ["[^]", "[^", "[]"].into_iter().find(|start| rest.starts_with(start));
                let opening = opening.unwrap_or("[");
                class = Some(if opening.ends_with(']') {
                    InClass::AfterChar
                } else {
                    InClass::Between
                });
                (opening.len(), Some(opening.replace(']', r"\]")))
            }
            '[' if rest.starts_with("[:") && rest.contains(":]") => {
                class = Some(InClass::Between);
                (through(rest, ":]"), None)
            }
            ']' if in_class => {
                class = None;
                (1, None)
            }
            '-' if before == Some(InClass::AfterChar) && !rest.starts_with("-]") => {
                class = Some(InClass::AfterDash);
                (1, None)
            }
            // RE2 has no nested classes and no operators on classes.
            '[' | '&' | '~' | '-' if in_class => (1, Some(format!("\\{first}"))),
            '{' if !in_class && !is_repetition(rest) => (1, Some("\\{".to_owned())),
            _ => (first.len_utf8(), None),
        };
        out.push_str(replacement.as_deref().unwrap_or(&rest[..length]));
        rest = &rest[length..];
    }
    out
}

/// The place in a class, which decides whether a `-` makes a range or stands for itself.
#[derive(Clone, Copy, PartialEq, Eq)]
enum InClass {
    Between,
    AfterChar,
    AfterDash,
}

/// Returns the length of the escape at the start of `text`, and its replacement if it needs one.
fn escape(text: &str, in_class: bool) -> (usize, Option<String>) {
    let Some(letter) = text[1..].chars().next() else { return (1, None) };
    let replacement = match letter {
        'd' => "[0-9]",
        'D' => "[^0-9]",
        's' => r"[\t\n\f\r ]",
        'S' => r"[^\t\n\f\r ]",
        'w' => "[0-9A-Za-z_]",
        'W' => "[^0-9A-Za-z_]",
        'b' if !in_class => r"(?-u:\b)",
        'B' if !in_class => r"(?-u:\B)",
        '<' => "<",
        '>' => ">",
        '0'..='7' => {
            let digits =
                text[1..].bytes().take(3).take_while(|it| (b'0'..=b'7').contains(it)).count();
            // A single digit other than 0 would be a backreference, which neither syntax has.
            let code = u32::from_str_radix(&text[1..=digits], 8).ok();
            let code = code.filter(|_| digits > 1 || letter == '0');
            return (1 + digits, code.map(|code| format!(r"\x{{{code:x}}}")));
        }
        'Q' if !in_class => {
            let length = through(text, r"\E");
            let quoted = &text[2..length];
            let quoted = quoted.strip_suffix(r"\E").unwrap_or(quoted);
            return (length, Some(regex_syntax::escape(quoted)));
        }
        'p' | 'P' if text[2..].starts_with("{^") => {
            let (length, opposite) = (through(text, "}"), if letter == 'p' { 'P' } else { 'p' });
            return (length, Some(format!(r"\{opposite}{{{}", &text[4..length])));
        }
        'p' | 'P' | 'x' if text[2..].starts_with('{') => return (through(text, "}"), None),
        'p' | 'P' => return (text.ceil_char_boundary(3), None),
        'x' => return (text.ceil_char_boundary(4), None),
        _ => return (1 + letter.len_utf8(), None),
    };
    (2, Some(replacement.to_owned()))
}

/// The length of `text` up to and including `end`, or all of it if there is no `end`.
fn through(text: &str, end: &str) -> usize {
    text.find(end).map_or(text.len(), |at| at + end.len())
}

/// Whether `text` starts with `{n}`, `{n,}` or `{n,m}`. To RE2, any other brace stands for itself.
fn is_repetition(text: &str) -> bool {
    let Some((counts, _)) = text[1..].split_once('}') else { return false };
    let (least, most) = counts.split_once(',').unwrap_or((counts, ""));
    let is_count = |count: &str| {
        count.bytes().all(|byte| byte.is_ascii_digit()) && (count == "0" || !count.starts_with('0'))
    };
    !least.is_empty() && is_count(least) && is_count(most)
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::{super::Allowance, *};

    #[test]
    fn patterns_mean_what_they_do_to_re2() {
        for (pattern, matching, other) in [
            (r"^[\w.-]{1,253}$", "a_B.9-", "é"),
            (r"^\d+$", "42", "٤٢"),
            (r"^\s$", "\t", "\u{a0}"),
            (r"^[^\S]\W\D$", " é٤", "\u{a0}é٤"),
            (r"\bcat\b", "écat", "scat"),
            (r"^\Qa.b\E+$", "a.bb", "axb"),
            (r"^[a[b]+$", "a[b", "]"),
            (r"^[a&&b]+$", "a&b", "c"),
            (r"^[]a]+$", "]a", "b"),
            (r"^[+--]+$", "+,-", "a"),
            (r"^[\--/][--/]$", "..", ".a"),
            (r"^[\w-.][a-c-e][\x41-\x43-e]$", "---", "-d-"),
            (r"^[[:alpha:]_]+$", "a_", "["),
            (r"^{a}x{2}y{,1}$", "{a}xxy{,1}", "{a}xxy"),
            (r"^\<\p{^Greek}\pL\x{e9}\>$", "<aβé>", "<ββé>"),
            ("(?i)^shop$", "SHOP", "shop\n"),
            ("^$", "", "a"),
        ] {
            let budget = Budget::new(Allowance::FULL.starting(Instant::now));
            let compiled = Pattern::new(pattern, Purpose::Test, LITERAL_BYTES).unwrap();
            let found = [matching, other].map(|text| compiled.is_match(text, &budget));
            assert_eq!(found, [Some(true), Some(false)], "{pattern}");
        }
    }
}
