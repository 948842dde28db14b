//! Finds a model's prices: among those that were registered, and then in the snapshot.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use super::model::Model;
use super::{names, snapshot};
use crate::hash;
use crate::sync::lock;

/// Longer names are unknown. The longest real ones, Bedrock's ARNs, are under 200 bytes.
const LONGEST_NAME: usize = 512;
const CACHED_LOOKUPS: usize = 1024;
const REMEMBERED_MISSES: usize = 1024;

/// By name and provider.
type Registered = BTreeMap<(String, Option<String>), Arc<Model>>;

static REGISTERED: Mutex<Registered> = Mutex::new(BTreeMap::new());
/// Counts changes to `REGISTERED`, which outdate every thread's cache.
static REVISION: AtomicU64 = AtomicU64::new(0);
static MISSES: Mutex<BTreeSet<u64>> = Mutex::new(BTreeSet::new());

struct Lookup {
    name: String,
    provider: Option<String>,
    url: Option<String>,
    found: Option<Arc<Model>>,
}

thread_local! {
    /// A revision, and the lookups made under it, by hash. One for each thread, so that a hit takes no lock.
    static CACHE: RefCell<(u64, BTreeMap<u64, Lookup>)> = const { RefCell::new((0, BTreeMap::new())) };
}

/// A `url` that a known provider serves decides the provider. Behind any other, the empty one included,
/// there may be a gateway to many, so `provider` is then only the first place to look.
pub fn find(name: &str, provider: Option<&str>, url: Option<&str>) -> Option<Arc<Model>> {
    if name.len() > LONGEST_NAME {
        return None;
    }
    let digest = |part: Option<&str>| part.map_or(0, |text| hash::bytes(text.as_bytes()));
    let key = hash::pair(digest(Some(name)), hash::pair(digest(provider), digest(url)));
    let revision = REVISION.load(Ordering::Acquire);
    let cached = CACHE.try_with(|cache| {
        let (cached_at, lookups) = &mut *cache.borrow_mut();
        if *cached_at != revision || lookups.len() > CACHED_LOOKUPS {
            *cached_at = revision;
            lookups.clear();
        }
        match lookups.get(&key) {
            Some(hit)
                if hit.name == name && hit.provider.as_deref() == provider && hit.url.as_deref() == url =>
            {
                hit.found.clone()
            }
            _ => {
                let found = search(name, provider, url);
                let (provider, url) = (provider.map(Into::into), url.map(Into::into));
                lookups.insert(key, Lookup { name: name.into(), provider, url, found: found.clone() });
                found
            }
        }
    });
    cached.unwrap_or_else(|_| search(name, provider, url))
}

#[cold]
fn search(name: &str, provider: Option<&str>, url: Option<&str>) -> Option<Arc<Model>> {
    let name = name.trim().to_lowercase();
    let served = url.and_then(|url| snapshot::provider_at(&url.to_lowercase()));
    let provider = served.map(Into::into).or_else(|| provider.and_then(canonical));
    let provider = provider.as_deref();
    let binding = provider.is_some() && (served.is_some() || url.is_none());

    // `openai/gpt-4o` and `openai:gpt-4o` name their own provider.
    let prefixed =
        name.split_once(['/', ':']).filter(|(prefix, _)| !["ft", "arn", "models"].contains(prefix));
    let prefixed =
        prefixed.and_then(|(prefix, rest)| Some((canonical(prefix), rest)).filter(|_| !rest.is_empty()));
    let is_provider = |seller: &str| provider == Some(seller) || snapshot::provider_named(seller).is_some();
    let mut places = vec![(provider, name.as_str())];
    match &prefixed {
        Some((seller, rest)) if !binding => places.push((seller.as_deref(), rest)),
        Some((seller, rest)) if seller.as_deref().is_none_or(is_provider) => places.push((provider, rest)),
        _ => {}
    }
    if !binding && provider.is_some() {
        places.push((None, &name));
    }
    let candidates: Vec<_> = places
        .into_iter()
        .flat_map(|(seller, name)| names::spellings(name).into_iter().map(move |form| (seller, form)))
        .collect();

    let listed = candidates.iter().find_map(|(seller, form)| snapshot::model(*seller, form)).flatten();
    let registered = lock(&REGISTERED);
    let own = candidates.iter().find_map(|(seller, form)| {
        let seller = seller.or(listed.as_ref().and_then(|model| model.provider.as_deref()));
        [seller, None].into_iter().find_map(|seller| registered.get(&(form.clone(), seller.map(Into::into))))
    });
    own.cloned().or(listed.map(Arc::new))
}

/// A provider's id in the snapshot, or its own name if it is not there. LiteLLM is a way to any provider.
fn canonical(provider: &str) -> Option<String> {
    let name = provider.trim().to_lowercase();
    if name.is_empty() || name == "litellm" {
        return None;
    }
    // `azure_openai` would otherwise be taken for OpenAI.
    let name = if name.starts_with("azure") { "azure".into() } else { name };
    Some(snapshot::provider_named(&name).map_or(name, Into::into))
}

/// Registers every `(name, provider, JSON record)`, or none. Sizes that a record leaves out stay as they were.
pub fn register(records: &[(String, Option<String>, String)]) -> Result<(), String> {
    let mut models = Vec::new();
    for (name, provider, record) in records {
        let key = (name.trim().to_lowercase(), provider.as_deref().and_then(canonical));
        if name.len() > LONGEST_NAME {
            return Err(format!("a model's name can have at most {LONGEST_NAME} bytes"));
        }
        let mut model = Model::from_json(name, key.1.as_deref(), record)?;
        if let Some(known) = search(name, provider.as_deref(), None) {
            model.context_window = model.context_window.or(known.context_window);
            model.max_output_tokens = model.max_output_tokens.or(known.max_output_tokens);
        }
        models.push((key, Arc::new(model)));
    }
    lock(&REGISTERED).extend(models);
    REVISION.fetch_add(1, Ordering::Release);
    Ok(())
}

/// Drops what was registered, and the memory of misses.
pub fn forget() {
    lock(&REGISTERED).clear();
    lock(&MISSES).clear();
    REVISION.fetch_add(1, Ordering::Release);
}

/// True the first time that it is given `name`, for up to [`REMEMBERED_MISSES`] names.
pub fn first_miss(name: &str) -> bool {
    let mut misses = lock(&MISSES);
    misses.len() < REMEMBERED_MISSES && misses.insert(hash::bytes(name.as_bytes()))
}
