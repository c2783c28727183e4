//! All that has been seen, and the questions that a plan asks of it.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use super::objects::{Model, ModelKey, Output, Policy, Route, Slot};
use crate::{cluster::Error, reconcile::Cache};

#[derive(Default)]
pub struct World {
    pub policies: Cache<String, Policy>,
    pub models: Cache<ModelKey, Model>,
    pub routes: Cache<Route, ()>,
    pub outputs: Cache<Slot, Output>,
    index: Mutex<Index>,
}

/// The policies as they were when last indexed, both ways round.
#[derive(Default)]
struct Index {
    by_name: HashMap<String, Arc<Policy>>,
    by_model: BTreeSet<(ModelKey, String)>,
}

impl World {
    pub async fn started(&self) {
        tokio::join!(
            self.policies.started(),
            self.models.started(),
            self.routes.started(),
            self.outputs.started()
        );
    }

    pub async fn listed(&self) -> Result<(), Error> {
        tokio::try_join!(
            self.policies.listed(),
            self.models.listed(),
            self.routes.listed(),
            self.outputs.listed()
        )
        .map(drop)
    }

    fn index(&self) -> MutexGuard<'_, Index> {
        self.index.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes up a change of one policy, and returns the models that it names or named.
    pub fn reindex(&self, name: &String) -> BTreeSet<ModelKey> {
        let mut index = self.index();
        let mut touched =
            index.by_name.remove(name).map(|old| old.models.clone()).unwrap_or_default();
        for model in &touched {
            index.by_model.remove(&(model.clone(), name.clone()));
        }
        if let Some(policy) = self.policies.get(name) {
            index.by_model.extend(policy.models.iter().map(|model| (model.clone(), name.clone())));
            touched.extend(policy.models.iter().cloned());
            index.by_name.insert(name.clone(), policy);
        }
        touched
    }

    pub fn reindex_all(&self) {
        *self.index() = Index::default();
        for (name, _) in self.policies.all() {
            self.reindex(&name);
        }
    }

    /// Terminating ones too, by name.
    pub fn policies_naming(&self, model: &ModelKey) -> Vec<Arc<Policy>> {
        let index = self.index();
        let names = index
            .by_model
            .range((model.clone(), String::new())..)
            .take_while(|(named, _)| named == model);
        names.filter_map(|(_, name)| index.by_name.get(name).cloned()).collect()
    }

    /// Every model that is named by a policy or has an `AuthPolicy`.
    pub fn all_models(&self) -> BTreeSet<ModelKey> {
        let outputs = self.outputs.all();
        let named: Vec<_> = self.index().by_model.iter().map(|(model, _)| model.clone()).collect();
        outputs.iter().filter_map(|(slot, _)| slot.model()).chain(named).collect()
    }

    /// The living models that `route` could serve, the oldest first.
    pub fn models_for(&self, route: &Route) -> Vec<ModelKey> {
        let first = ModelKey { namespace: route.namespace.clone(), name: String::new() };
        let mut models = self.models.range(&first, |key| key.namespace == route.namespace);
        models.retain(|(_, model)| !model.terminating && model.is_served_by(route));
        models.sort_by_key(|(_, model)| model.created);
        models.into_iter().map(|(key, _)| (*key).clone()).collect()
    }

    pub fn routes_in(&self, namespace: &str) -> Vec<Arc<Route>> {
        let routes =
            self.routes.range(&Route::first_in(namespace), |route| route.namespace == namespace);
        routes.into_iter().map(|(route, _)| route).collect()
    }

    pub fn outputs_in(&self, namespace: &str) -> Vec<Arc<Output>> {
        let first = Slot { namespace: namespace.to_owned(), ..Slot::default() };
        self.outputs
            .range(&first, |slot| slot.namespace == namespace)
            .into_iter()
            .map(|(_, output)| output)
            .collect()
    }

    /// Whatever has the name of this model's `AuthPolicy`.
    pub fn output_of(&self, model: &ModelKey) -> Option<Arc<Output>> {
        let first =
            Slot { namespace: model.namespace.clone(), name: model.output().name, route: None };
        let mut found = self
            .outputs
            .range(&first, |slot| (&slot.namespace, &slot.name) == (&first.namespace, &first.name));
        Some(found.pop()?.1)
    }
}
