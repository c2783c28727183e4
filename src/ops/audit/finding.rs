//! One flaw of one stored app or route.

use std::cmp::Ordering;

use hostmark_webhook::Flaw;
use serde::{Serialize, Serializer};

use crate::reconcile::{Interned, Key};

/// Stands for the object's name in a detail. It is a control character, which no detail needs.
const NAME: &str = "\0";

pub struct Finding {
    pub app: Key,
    pub flaw: Flaw,
    /// The detail without the object's name. Most findings differ in nothing else, so this saves
    /// about 150 bytes for each unstamped app.
    wording: Interned,
}

impl Finding {
    pub fn new(app: Key, flaw: Flaw, detail: &str) -> Self {
        let wording = detail.replace(NAME, " ").replace(&*app.name, NAME).into();
        Self { app, flaw, wording }
    }

    pub fn detail(&self) -> String {
        self.wording.replace(NAME, &self.app.name)
    }

    /// The order in which findings are reported.
    pub fn order(&self, other: &Self) -> Ordering {
        let by_subject = (&self.app, self.flaw).cmp(&(&other.app, other.flaw));
        by_subject.then_with(|| self.detail().cmp(&other.detail()))
    }
}

impl Serialize for Finding {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Fields<'a> {
            #[serde(flatten)]
            app: &'a Key,
            finding: Flaw,
            detail: String,
        }
        Fields { app: &self.app, finding: self.flaw, detail: self.detail() }.serialize(serializer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_detail_is_reported_as_given_whatever_the_name() {
        let detail = "spec.host should be \"shop-shop.example.com\", é";
        for name in ["shop", "s", "", "absent", detail] {
            let finding = Finding::new(Key::namespaced("App", "a", name), Flaw::Invalid, detail);
            let (name, detail) = (serde_json::json!(name), serde_json::json!(detail));
            let expected = format!(
                r#"{{"tenant":"a","name":{name},"namespace":"a","kind":"App","finding":"Invalid","detail":{detail}}}"#
            );
            assert_eq!(serde_json::to_string(&finding).unwrap(), expected);
        }
    }
}
