//! Generates well-typed CEL expressions on numbers, strings and lists, from a seed.
//!
//! Each type has constants and forms. In a form, `$` and a type's letter stand for an expression of
//! that type. A conversion takes `[x][0]`, which the API server does not evaluate while it compiles.

struct Grammar {
    letter: char,
    constants: &'static [&'static str],
    forms: &'static [&'static str],
}

#[rustfmt::skip]
const GRAMMARS: [Grammar; 8] = [
    Grammar {
        letter: 'i',
        constants: &["0", "1", "2", "3", "(-1)", "7", "255", "1000000", "9223372036854775807", "(-9223372036854775808)"],
        forms: &[
            "($i + $i)", "($i - $i)", "($i * $i)", "($i / $i)", "($i % $i)", "(-[$i][0])", "int([$d][0])", "int([$u][0])",
            "int([$s][0])", "size($s)", "size($S)", "$s.indexOf($s)", "$s.indexOf($s, $i)", "$s.lastIndexOf($s)",
            "$s.lastIndexOf($s, $i)", "$I.sum()", "$I.min()", "$I.max()", "$I[$i]", "$I.indexOf($i)", "$S.lastIndexOf($s)",
            "$q.compareTo($q)", "$q.asInteger()", "($b ? $i : $i)", "$I[?$i].orValue($i)",
        ],
    },
    Grammar {
        letter: 'u',
        constants: &["0u", "1u", "10u", "18446744073709551615u"],
        forms: &["($u + $u)", "($u - $u)", "($u * $u)", "($u / $u)", "uint([$i][0])", "uint([$d][0])"],
    },
    Grammar {
        letter: 'd',
        constants: &["0.0", "0.1", "1.0", "2.5", "(-1.5)", "1234.5678", "1e-7", "1e19", "9007199254740993.0", "1e308"],
        forms: &[
            "($d + $d)", "($d - $d)", "($d * $d)", "($d / $d)", "double([$i][0])", "double([$u][0])", "double([$s][0])",
            "[$d, $d].sum()", "[$d, $d, $d].max()", "$q.asApproximateFloat()",
        ],
    },
    Grammar {
        letter: 's',
        constants: &["''", "'a'", "'ab'", "'a,b,,a'", "'é'", "'aéAÉa'", "' a\\t'", "'12'", "'-0.5'", "'😀a'"],
        forms: &[
            "($s + $s)", "string([$i][0])", "string([$d][0])", "string([$u][0])", "$s.charAt($i)", "$s.substring($i)",
            "$s.substring($i, $i)", "$s.replace($s, $s)", "$s.replace($s, $s, $i)", "$s.trim()", "$s.lowerAscii()",
            "$s.upperAscii()", "$S.join($s)", "$S.min()", "strings.quote($s)", "$s.find('[a-z]+|É')", "$s.find('\\\\d*$')",
            "'%s %s'.format([$S, $d])", "'%.2f %e'.format([$d, $d])", "'%d %x %o %b'.format([$i, $s, $u, $i])",
        ],
    },
    Grammar {
        letter: 'b',
        constants: &["true", "false"],
        forms: &[
            "($i < $d)", "($u >= $i)", "($d <= $u)", "($d > $d)", "(dyn($i) == $d)", "(dyn($u) != $i)", "($s < $s)",
            "($b && $b)", "($b || $b)", "($i in $I)", "$s.contains($s)", "$s.endsWith($s)", "$I.isSorted()", "$S.isSorted()",
            "sets.contains($I, $I)", "sets.equivalent($S, $S)", "sets.intersects($I, $I)", "$I.all(n, n < $i)",
            "$I.exists(k, n, k == n / $i)", "$S.existsOne(k, t, size(t) > k)", "$q.isInteger()", "isQuantity($s)",
        ],
    },
    Grammar {
        letter: 'q',
        constants: &[
            "quantity('0')", "quantity('250m')", "quantity('1.5')", "quantity('-2k')", "quantity('1Gi')", "quantity('0.3Mi')",
            "quantity('9E')", "quantity('1e-11')",
        ],
        forms: &["$q.add($q)", "$q.sub($q)", "$q.add($i)", "quantity(string([$d][0]))", "quantity(string([$i][0]) + 'Ki')"],
    },
    Grammar {
        letter: 'I',
        constants: &["[0]", "[1, 2, 3]", "[3, 1, 3, -2]"],
        forms: &[
            "[$i, $i]", "($I + $I)", "$I.map(n, n * $i)", "$I.filter(n, n > $i)", "$S.map(t, size(t))",
            "$I.transformList(k, n, k != $i, n - k)",
        ],
    },
    Grammar {
        letter: 'S',
        constants: &["['']", "['a', 'b']", "['é', 'a', 'é']"],
        forms: &[
            "[$s, $s]", "($S + $S)", "$s.split($s)", "$s.split($s, $i)", "$s.findAll('a*')", "$s.findAll('\\\\PL|.a', $i)",
            "$S.filter(t, t != $s)",
        ],
    },
];

pub struct Generator(fastrand::Rng);

impl Generator {
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    /// Returns an expression of any type that can be printed.
    pub fn any(&mut self) -> String {
        let letter = self.0.choice("iiiuddsssbbbIS".chars().collect::<Vec<_>>()).unwrap();
        self.of(letter, 0)
    }

    fn of(&mut self, letter: char, depth: u32) -> String {
        let grammar = GRAMMARS.iter().find(|grammar| grammar.letter == letter).unwrap();
        let choices = if self.0.u32(0..3) < depth { grammar.constants } else { grammar.forms };
        let mut parts = self.0.choice(choices).unwrap().split('$');
        let mut expression = parts.next().unwrap().to_owned();
        for part in parts {
            match part.strip_prefix(char::is_alphabetic).zip(part.chars().next()) {
                Some((rest, letter)) => expression.extend([&self.of(letter, depth + 1), rest]),
                None => expression.extend(["$", part]),
            }
        }
        expression
    }
}
