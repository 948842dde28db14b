//! Finds a model's prices: among those that were registered, then in the snapshot, and then by the fallback.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::iter::repeat_with;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use super::model::Model;
use super::{names, snapshot};
use crate::base::hash;
use crate::base::sync::lock;

/// Longer names are unknown. The longest real ones, Bedrock's ARNs, are under 200 bytes.
const LONGEST_NAME: usize = 512;
const CACHE_SLOTS: usize = 2048;
const REMEMBERED_MISSES: usize = 1024;

/// A model's name, its provider, and its prices as JSON in the snapshot's form.
pub type Record = (String, Option<String>, String);
/// Looks for exactly this name, at this provider or at any.
type Fallback = fn(&str, Option<&str>) -> Option<Record>;
/// By name and provider.
type Registered = BTreeMap<(String, Option<String>), Arc<Model>>;

static REGISTERED: Mutex<Registered> = Mutex::new(BTreeMap::new());
static FALLBACK: OnceLock<Fallback> = OnceLock::new();
/// Counts the changes that outdate every thread's cache.
static REVISION: AtomicU64 = AtomicU64::new(0);
static MISSES: Mutex<BTreeSet<u64>> = Mutex::new(BTreeSet::new());

struct Lookup {
    hash: u64,
    name: String,
    provider: Option<String>,
    url: Option<String>,
    found: Option<Arc<Model>>,
}

/// Lookups made under one revision, in a table with linear probing that is emptied when half full.
struct Cache {
    revision: u64,
    len: usize,
    slots: Vec<Option<Box<Lookup>>>,
}

thread_local! {
    /// One for each thread, so that a hit takes no lock.
    static CACHE: RefCell<Cache> = const { RefCell::new(Cache { revision: 0, len: 0, slots: Vec::new() }) };
}

impl Cache {
    /// Where this lookup is, or belongs.
    #[inline]
    fn slot(
        &mut self,
        hash: u64,
        name: &str,
        provider: Option<&str>,
        url: Option<&str>,
    ) -> &mut Option<Box<Lookup>> {
        let revision = REVISION.load(Ordering::Acquire);
        if self.revision != revision || self.len >= self.slots.len() / 2 {
            *self = Cache { revision, len: 0, slots: repeat_with(|| None).take(CACHE_SLOTS).collect() };
        }
        let mut slot = hash as usize % CACHE_SLOTS;
        while self.slots[slot].as_ref().is_some_and(|held| {
            held.hash != hash
                || held.name != name
                || held.provider.as_deref() != provider
                || held.url.as_deref() != url
        }) {
            slot = (slot + 1) % CACHE_SLOTS;
        }
        &mut self.slots[slot]
    }
}

/// A `url` that a known provider serves decides the provider. Behind any other, the empty one included,
/// there may be a gateway to many, so `provider` is then only the first place to look.
///
/// Lookups are cached by all three arguments, so leave ids and queries out of `url`. The first lookup of an
/// unknown name runs the fallback, which may be Python code, so hold no lock.
pub fn find(name: &str, provider: Option<&str>, url: Option<&str>) -> Option<Arc<Model>> {
    if name.len() > LONGEST_NAME {
        return None;
    }
    let length = |part: Option<&str>| part.map_or(0, str::len) as u64;
    let hash = hash::bytes(name.as_bytes()).wrapping_add(length(provider) + 64 * length(url));
    let cached = CACHE.try_with(|cache| {
        cache.borrow_mut().slot(hash, name, provider, url).as_ref().map(|held| held.found.clone())
    });
    cached.ok().flatten().unwrap_or_else(|| search_and_cache(hash, name, provider, url))
}

/// The cache is not borrowed during the search, because the fallback may look up a price too.
#[cold]
fn search_and_cache(hash: u64, name: &str, provider: Option<&str>, url: Option<&str>) -> Option<Arc<Model>> {
    let revision = REVISION.load(Ordering::Acquire);
    let found = search(name, provider, url, FALLBACK.get().copied());
    let _ = CACHE.try_with(|cache| {
        let cache = &mut *cache.borrow_mut();
        let slot = cache.slot(hash, name, provider, url);
        if REVISION.load(Ordering::Acquire) == revision {
            let (provider, url) = (provider.map(Into::into), url.map(Into::into));
            *slot = Some(Box::new(Lookup { hash, name: name.into(), provider, url, found: found.clone() }));
            cache.len += 1;
        }
    });
    found
}

/// A model on the user's own Ollama server, which is free unless a price was registered for it. Ollama's
/// cloud models, whose names end in `cloud`, are not local even when a local server passes them on.
pub fn find_local(name: &str) -> Option<Arc<Model>> {
    const NO_CHARGE: &str = r#"{"periods":[{"rates":{}}]}"#;
    static FREE: LazyLock<Option<Arc<Model>>> =
        LazyLock::new(|| Model::from_json("local", Some("ollama"), NO_CHARGE).ok().map(Arc::new));
    let may_be_registered = name.len() <= LONGEST_NAME && !lock(&REGISTERED).is_empty();
    let own = may_be_registered.then(|| search(name, Some("ollama"), None, None)).flatten();
    own.filter(|model| model.registered).or_else(|| FREE.clone())
}

/// Sets where to look for a model that is neither registered nor bundled. Only the first call counts.
pub fn set_fallback(fallback: Fallback) {
    FALLBACK.get_or_init(|| fallback);
}

fn search(
    name: &str,
    provider: Option<&str>,
    url: Option<&str>,
    fallback: Option<Fallback>,
) -> Option<Arc<Model>> {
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
    let own = candidates.iter().find_map(|(seller, form)| {
        let seller = seller.or(listed.as_ref().and_then(|model| model.provider.as_deref()));
        let registered =
            |seller: Option<&str>| lock(&REGISTERED).get(&(form.clone(), seller.map(Into::into))).cloned();
        registered(seller).or_else(|| registered(None))
    });
    let elsewhere = || {
        let (id, seller, record) = candidates.iter().find_map(|(seller, form)| fallback?(form, *seller))?;
        Model::from_json(&id, seller.as_deref(), &record).ok()
    };
    own.or_else(|| listed.or_else(elsewhere).map(Arc::new))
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

/// Registers every record, or none. Sizes that a record leaves out stay as they were.
pub fn register(records: &[Record]) -> Result<(), String> {
    let mut models = Vec::new();
    for (name, provider, record) in records {
        let key = (name.trim().to_lowercase(), provider.as_deref().and_then(canonical));
        if name.len() > LONGEST_NAME {
            return Err(format!("a model's name can have at most {LONGEST_NAME} bytes"));
        }
        let mut model = Model::from_json(name, key.1.as_deref(), record)?;
        model.registered = true;
        model.inherit(search(name, provider.as_deref(), None, None).as_deref());
        models.push((key, Arc::new(model)));
    }
    lock(&REGISTERED).extend(models);
    invalidate_caches();
    Ok(())
}

/// Drops what was registered, and the memory of misses.
pub fn forget() {
    lock(&REGISTERED).clear();
    lock(&MISSES).clear();
    invalidate_caches();
}

/// Outdates every cached lookup, and those under way.
pub fn invalidate_caches() {
    REVISION.fetch_add(1, Ordering::Release);
}

/// True the first time that it is given `name`, for up to [`REMEMBERED_MISSES`] names.
pub fn first_miss(name: &str) -> bool {
    let mut misses = lock(&MISSES);
    misses.len() < REMEMBERED_MISSES && misses.insert(hash::bytes(name.as_bytes()))
}
