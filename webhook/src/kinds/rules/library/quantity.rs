//! Kubernetes' quantities, such as `500m` and `2Gi`.

use std::cmp::Ordering;

use cel::common::{
    types::{Kind, Type},
    value::Val,
};
use num_bigint::{BigInt, Sign};

use super::conversions::{split_digits, split_sign};
use crate::{
    kinds::rules::{
        budget::Budget,
        call::{
            Argument, Call, Fault, Outcome, Overload, boolean, double, failed, function, int,
            method, native,
        },
        opaque::Native,
    },
    wire::refusal::quoted,
};

/// The most digits and the largest exponent of a quantity. Arithmetic on it cannot be stopped, and
/// `1e999999999` would take gigabytes.
const MAX_DIGITS: usize = 1000;
/// The exponent of the smallest unit. Anything finer is rounded away from zero.
const NANO: i32 = -9;

pub const OVERLOADS: &[Overload] = &[
    function("quantity", |call, _| {
        let text = call.only()?;
        let invalid = || failed(format!("not a quantity such as 500m or 2Gi: {}", quoted(text)));
        Ok(native(Quantity::parse(text)?.ok_or_else(invalid)?))
    }),
    // A quantity that is too large to compute with is still a quantity.
    function("isQuantity", |call, _| {
        Ok(boolean(!matches!(Quantity::parse(call.only()?), Ok(None))))
    }),
    // Kubernetes documents `sign` as a method, and declares it as a function.
    function("sign", sign),
    method("sign", sign),
    method("isInteger", |call, _| Ok(boolean(call.only::<&Quantity>()?.as_integer().is_some()))),
    method("asInteger", |call, _| {
        let whole = call.only::<&Quantity>()?.as_integer();
        whole.map(int).ok_or_else(|| failed("the quantity is no integer; test it with isInteger"))
    }),
    method("asApproximateFloat", |call, _| Ok(double(call.only::<&Quantity>()?.as_float()))),
    method("add", |call, _| add(call, Sign::Plus)),
    method("sub", |call, _| add(call, Sign::Minus)),
    method("compareTo", |call, _| Ok(int(compare(call)? as i64))),
    method("isLessThan", |call, _| Ok(boolean(compare(call)?.is_lt()))),
    method("isGreaterThan", |call, _| Ok(boolean(compare(call)?.is_gt()))),
];

/// The number `digits × 10^exponent`.
#[derive(Clone, Debug)]
struct Quantity {
    digits: BigInt,
    exponent: i32,
    /// Whether Kubernetes holds it in 64 bits. If not, it is no integer, whatever its value.
    is_small: bool,
}

#[derive(Clone, Copy)]
enum Suffix {
    PowerOfTen(i64),
    PowerOfTwo(usize),
}

impl Native for Quantity {
    const TYPE: &'static Type = &Type::simple_type(Kind::Opaque, "kubernetes.Quantity");

    fn equals(&self, other: &Self) -> bool {
        self.compare(other).is_eq()
    }

    fn heap_bytes(&self) -> usize {
        self.digits.iter_u64_digits().len() * size_of::<u64>()
    }
}

impl Suffix {
    fn parse(text: &str) -> Option<Self> {
        const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
        const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

        let decimal = (-9..).step_by(3).zip(DECIMAL).map(|(n, it)| (Self::PowerOfTen(n), it));
        let binary = (10..).step_by(10).zip(BINARY).map(|(n, it)| (Self::PowerOfTwo(n), it));
        match decimal.chain(binary).find(|(_, name)| *name == text) {
            Some((suffix, _)) => Some(suffix),
            None => text.strip_prefix(['e', 'E'])?.parse().ok().map(Self::PowerOfTen),
        }
    }
}

impl Quantity {
    /// Returns `None` if `text` is no quantity, and fails if it is beyond [`MAX_DIGITS`].
    fn parse(text: &str) -> Result<Option<Self>, Fault> {
        let (is_negative, unsigned) = split_sign(text);
        let (written, rest) = split_digits(unsigned);
        let (fraction, suffix) = rest.strip_prefix('.').map_or(("", rest), split_digits);
        let Some(suffix) = Suffix::parse(suffix).filter(|_| !text.is_empty()) else {
            return Ok(None);
        };
        let whole = Some(written.trim_start_matches('0')).filter(|it| !it.is_empty());
        let all = [whole.unwrap_or("0"), fraction].concat();

        let (power, shift) = match suffix {
            Suffix::PowerOfTen(power) => (power, 0),
            Suffix::PowerOfTwo(shift) => (0, shift),
        };
        // Only a small quantity may have no digits at all, and is then zero.
        let has_digits = !written.is_empty() || !fraction.is_empty();
        if !has_digits && power < NANO.into() {
            return Ok(None);
        }
        let is_in_range = all.len() <= MAX_DIGITS && power.unsigned_abs() <= MAX_DIGITS as u64;
        let (true, Ok(power), Ok(places)) =
            (is_in_range, i32::try_from(power), i32::try_from(fraction.len()))
        else {
            return Err(failed(format!(
                "the quantity has more than {MAX_DIGITS} digits: {}",
                quoted(text)
            )));
        };
        let exponent = power - places;
        let is_small = match suffix {
            Suffix::PowerOfTen(_) => all.len() <= 18 && exponent >= NANO,
            Suffix::PowerOfTwo(_) => fraction.is_empty() && all.len() + shift * 3 / 10 <= 14,
        };
        if !is_small && !has_digits {
            return Ok(None);
        }

        let digits = all.parse::<BigInt>().map_err(failed)? << shift;
        let mut quantity = Self { digits, exponent, is_small };
        if !is_small && quantity.digits.sign() != Sign::NoSign {
            quantity = quantity.rounded_up();
            let most = Self { is_small: false, ..Self::from(i64::MAX) };
            if shift > 0 && quantity.compare(&most).is_gt() {
                quantity = most;
            }
        }
        if is_negative {
            quantity.digits = -quantity.digits;
        }
        Ok(Some(quantity))
    }

    /// Rounds a positive quantity up to a whole number of the smallest unit.
    fn rounded_up(self) -> Self {
        let digits = if self.exponent >= NANO {
            self.digits_at(NANO)
        } else {
            (&self.digits - 1) / BigInt::from(10).pow(self.exponent.abs_diff(NANO)) + 1
        };
        Self { digits, exponent: NANO, ..self }
    }

    /// The digits that the quantity has with an `exponent` no larger than its own.
    fn digits_at(&self, exponent: i32) -> BigInt {
        match self.exponent.abs_diff(exponent) {
            0 => self.digits.clone(),
            places => &self.digits * BigInt::from(10).pow(places),
        }
    }

    fn compare(&self, other: &Self) -> Ordering {
        let exponent = self.exponent.min(other.exponent);
        self.digits_at(exponent).cmp(&other.digits_at(exponent))
    }

    fn plus(&self, other: &Self) -> Self {
        let are_small = self.is_small && other.is_small;
        match (self.digits.sign(), other.digits.sign()) {
            (_, Sign::NoSign) if are_small => return self.clone(),
            (Sign::NoSign, _) if are_small => return other.clone(),
            _ => {}
        }
        let exponent = self.exponent.min(other.exponent);
        let (a, b) = (self.digits_at(exponent), other.digits_at(exponent));
        let digits = &a + &b;
        let is_small = are_small && [&a, &b, &digits].iter().all(|it| i64::try_from(*it).is_ok());
        Self { digits, exponent, is_small }
    }

    /// The quantity as an integer. As in Kubernetes, `1000m` and `1.0` are none.
    fn as_integer(&self) -> Option<i64> {
        (self.is_small && self.exponent >= 0).then(|| self.digits_at(0).try_into().ok())?
    }

    /// Multiplies in the same steps as Go, so that the result is rounded alike.
    fn as_float(&self) -> f64 {
        let parsed = |text: String| text.parse().unwrap_or(f64::NAN);
        let power = |exponent: i32| parsed(format!("1e{exponent}"));
        let rest = self.exponent % 32;
        let scale = match self.exponent {
            ..-323 => 0.0,
            -323..0 => power(self.exponent - rest) / power(-rest),
            _ => power(self.exponent - rest) * power(rest),
        };
        parsed(self.digits.to_string()) * scale
    }
}

impl From<i64> for Quantity {
    fn from(whole: i64) -> Self {
        Self { digits: whole.into(), exponent: 0, is_small: true }
    }
}

fn sign<'b, 'v>(call: &mut Call<'b, 'v>, _: &Budget) -> Outcome<'b, 'v> {
    Ok(int(call.only::<&Quantity>()?.digits.sign().cmp(&Sign::NoSign) as i64))
}

fn compare(call: &Call<'_, '_>) -> Result<Ordering, Fault> {
    let (a, b): (&Quantity, &Quantity) = call.read()?;
    Ok(a.compare(b))
}

fn add<'b, 'v>(call: &Call<'b, 'v>, sign: Sign) -> Outcome<'b, 'v> {
    let (quantity, other): (&Quantity, &dyn Val) = call.read()?;
    let other = i64::of(other).map(Quantity::from).or_else(|| <&Quantity>::of(other).cloned());
    let mut other = other.ok_or(Fault::WrongTypes)?;
    if sign == Sign::Minus {
        other.digits = -other.digits;
    }
    Ok(native(quantity.plus(&other)))
}
