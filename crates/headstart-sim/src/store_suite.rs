//! The conformance suite for stores.

use std::{
    hash::{BuildHasher, RandomState},
    ops::Range,
    sync::Arc,
};

use futures_util::{TryStreamExt, future::join_all};
use headstart::{
    Agent, Error, ErrorKind,
    store::{Record, Store},
    tool::raw_tool,
};
use serde_json::json;
use tokio::sync::Semaphore;

use crate::{Sim, Turn};

/// Checks that a store keeps the [`Store`] contract: order, the expected count, racing writers,
/// isolation of sessions, odd and long ids, records kept byte for byte, listing, deleting, and that
/// two agents never overlap the writes of one session.
///
/// It writes a few megabytes under random ids and leaves them there, so give it a scratch store.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() {
/// headstart_sim::check_store(headstart::store::MemoryStore::new()).await;
/// # }
/// ```
///
/// # Panics
///
/// At the first rule that the store breaks, naming it.
pub async fn check_store(store: impl Store) {
    let store = Arc::new(store);
    let suite = Suite { store, tag: format!("{:08x}", RandomState::new().hash_one(()) >> 32) };
    suite.keeps_order().await;
    suite.checks_the_count().await;
    suite.lets_one_racer_win().await;
    suite.keeps_sessions_apart().await;
    suite.keeps_every_byte().await;
    suite.lists_in_pages().await;
    suite.deletes().await;
    suite.locks_if_it_has_no_lease().await;
    suite.keeps_writes_apart().await;
}

struct Suite<S> {
    store: Arc<S>,
    /// Part of each id, so that the suite can run again on the same store.
    tag: String,
}

impl<S: Store> Suite<S> {
    async fn keeps_order(&self) {
        let id = self.id("order");
        self.expect(&id, &[], "an unknown session has no records").await;
        for batch in [0..1, 1..3, 3..600, 600..601] {
            self.append(&id, batch.start, &records("a", batch)).await;
        }
        self.expect(&id, &records("a", 0..601), "records come back in order").await;
        self.append(&id, 601, &records("a", 601..602)).await;
        self.expect(&id, &records("a", 0..602), "a released session can go on").await;
    }

    async fn checks_the_count(&self) {
        let id = self.id("count");
        let early = self.store.append(&id, 1, &records("b", 1..2)).await;
        expect_conflict(early, "an append beyond the end of an unknown session");
        self.append(&id, 0, &records("a", 0..3)).await;
        for expected in [0, 1, 2, 4, 1000] {
            let refused = self.store.append(&id, expected, &records("b", 0..5)).await;
            expect_conflict(refused, &format!("an append at {expected} to 3 records"));
        }
        self.append(&id, 3, &records("a", 3..4)).await;
        self.expect(&id, &records("a", 0..4), "a refused append adds nothing").await;
    }

    async fn lets_one_racer_win(&self) {
        let (id, mut kept) = (self.id("race"), Vec::new());
        for _ in 0..5 {
            let at = kept.len() as u64;
            let batches: Vec<_> = (1..=8).map(|n| records(&n.to_string(), at..at + n)).collect();
            let ends = join_all(batches.iter().map(|batch| self.store.append(&id, at, batch)));
            let (won, lost): (Vec<_>, Vec<_>) =
                batches.iter().zip(ends.await).partition(|(_, end)| end.is_ok());
            assert_eq!(won.len(), 1, "exactly one of 8 racing appends must succeed");
            kept.extend_from_slice(won[0].0);
            lost.into_iter()
                .for_each(|(_, end)| expect_conflict(end, "an append that lost a race"));
        }
        self.expect(&id, &kept, "only the winners' records are kept").await;
    }

    async fn keeps_sessions_apart(&self) {
        let odd = [
            "",
            "a",
            "A",
            "a ",
            "a.",
            "%61",
            "%",
            "_",
            "/../b",
            "/b",
            "\\b",
            ".jsonl",
            "'; --",
            "\"",
            ":*?<>|",
            "\u{e9}",
            "e\u{301}",
            "東京🦀",
        ];
        let mut ids = odd.map(|name| self.id(name)).to_vec();
        // The longest ids that an agent allows, and ids that begin oddly.
        let forks = "~0123456789abcdef".repeat(45);
        ids.extend(["É", "È"].map(|last| self.id(&("É".repeat(123) + last + &forks))));
        ids.extend(["../", "/", ".", "-"].map(|start| format!("{start}{}", self.tag)));
        for seq in 0..2 {
            let batches: Vec<_> = ids.iter().map(|id| records(id, seq..seq + 1)).collect();
            join_all(ids.iter().zip(&batches).map(|(id, batch)| self.append(id, seq, batch))).await;
        }
        for id in &ids {
            self.expect(id, &records(id, 0..2), "each session has its own records").await;
        }
    }

    async fn keeps_every_byte(&self) {
        let id = self.id("bytes");
        let records = [
            r#"{"text":"\u0000 \\u0000 \n \r \ud83e\udd80 \/"}"#.to_owned(),
            r#"{"z":1,  "a" : 12345678901234567890123,"m":1.0e0,"z":-0}"#.to_owned(),
            "{\"text\":\"東京 🦀 \u{2028} \u{85} \u{feff} ' $1 %s\"}".to_owned(),
            format!(r#"{{"text":"{}"}}"#, "é".repeat(2 << 20)),
            "{}".to_owned(),
            "{}".to_owned(),
        ];
        let records = records.map(Record::new);
        self.append(&id, 0, &records).await;
        self.expect(&id, &records, "records are kept byte for byte").await;
    }

    async fn lists_in_pages(&self) {
        // In the order of their bytes, which is not that of any language.
        let names = ["", "%", "/b", "B", "_", "a", "a%", "a/1", "a/10", "a/2", "ab", "é", "東"];
        let mut ids = names.map(|name| self.id(&format!("list-{name}"))).to_vec();
        ids.push(self.id(&format!("list-{}", "東".repeat(80))));
        for id in ids.iter().rev().chain(&[self.id("list"), self.id("list.")]) {
            self.append(id, 0, &records("a", 0..2)).await;
        }
        // Neither a refused append nor a load makes a session.
        let refused = self.store.append(&self.id("list-refused"), 1, &records("a", 1..2)).await;
        expect_conflict(refused, "an append beyond the end of an unknown session");
        self.expect(&self.id("list-loaded"), &[], "an unknown session has no records").await;

        for prefix in ["", "a", "a/", "a%", "%", "_", "b", "é"] {
            let prefix = self.id(&format!("list-{prefix}"));
            let wanted: Vec<String> =
                ids.iter().filter(|id| id.starts_with(&prefix)).cloned().collect();
            for limit in [1, 3, 100] {
                let mut after = None;
                for page in wanted.chunks(limit).chain([&[][..]]) {
                    let listed = self.list(&prefix, after, limit).await;
                    assert_eq!(listed, page, "the first {limit} ids of {prefix:?} after {after:?}");
                    after = page.last().map(String::as_str);
                }
            }
        }
        let prefix = self.id("list-");
        assert_eq!(self.list(&prefix, None, 0).await, [""; 0], "a limit of 0 lists nothing");
        let from_before = self.list(&prefix, Some(&self.tag), 2).await;
        assert_eq!(from_before, ids[..2], "`after` may come before the prefix");
        let from_between = self.list(&prefix, Some(&self.id("list-aa")), 1).await;
        assert_eq!(from_between, [self.id("list-ab")], "`after` need not be a session's id");
    }

    async fn deletes(&self) {
        let (id, neighbour) = (self.id("delete%"), self.id("delete%2"));
        let unknown = self.store.delete(&id).await;
        unknown.unwrap_or_else(|error| panic!("deleting an unknown session: {error}"));
        for id in [&id, &neighbour] {
            self.append(id, 0, &records("a", 0..3)).await;
            self.store.release(id);
        }
        self.store.delete(&id).await.unwrap_or_else(|error| panic!("deleting {id:?}: {error}"));
        let stale = self.store.append(&id, 3, &records("a", 3..4)).await;
        expect_conflict(stale, "an append to a deleted session");
        self.expect(&id, &[], "a deleted session has no records").await;
        self.expect(&neighbour, &records("a", 0..3), "a deletion spares other sessions").await;
        assert_eq!(self.list(&id, None, 9).await, [neighbour], "a deleted session is not listed");
        self.append(&id, 0, &records("b", 0..1)).await;
        self.expect(&id, &records("b", 0..1), "a deleted session's id can be used again").await;
    }

    async fn locks_if_it_has_no_lease(&self) {
        if self.store.lease().is_some() {
            return;
        }
        let id = self.id("lock");
        self.append(&id, 0, &records("a", 0..1)).await;
        let second = self.store.load(&id).try_concat().await.map(drop);
        expect_conflict(second, "loading a session that is in use, from a store with no lease,");
        self.store.release(&id);
    }

    /// One agent is in the middle of a write when another gets a prompt for the same session.
    async fn keeps_writes_apart(&self) {
        let id = self.id("writes");
        let (started, may_end) = (Arc::new(Semaphore::new(0)), Arc::new(Semaphore::new(0)));
        let open = async || {
            let (started, may_end) = (started.clone(), may_end.clone());
            let write = raw_tool("write", "Writes.", json!({"type": "object"}), move |_, _| {
                started.add_permits(1);
                let may_end = may_end.clone();
                async move { Ok(may_end.acquire().await.map(drop)?) }
            });
            let model = Sim::new([Turn::new().call("write", json!({})), "Done.".into()]);
            Agent::builder(model).tool(write).store(self.store.clone()).build()?.open(&id).await
        };
        let first = open().await.unwrap_or_else(|error| panic!("opening {id:?}: {error}"));
        let run = first.send("Write.").start();
        let start = started.acquire().await;
        let second = open().await.map(|session| session.send("Write too.").start());
        // The second agent gets the time of a few round trips to the store to do harm in.
        for _ in 0..20 {
            _ = self.store.count(&id).await;
            tokio::task::yield_now().await;
        }
        assert_eq!(started.available_permits(), 0, "a write began while another was running");
        may_end.add_permits(1);
        run.await.unwrap_or_else(|error| panic!("a second agent disturbed a write: {error}"));
        let refused = async { Ok(second?.await.map(drop)?) };
        expect_conflict(refused.await, "a prompt during another agent's write");
        drop(start);
        first.close().await;
    }

    async fn list(&self, prefix: &str, after: Option<&str>, limit: usize) -> Vec<String> {
        let page = self.store.list(prefix, after, limit).await;
        let page = page.unwrap_or_else(|error| panic!("listing {prefix:?}: {error}"));
        page.into_iter().map(|stored| stored.id).collect()
    }

    fn id(&self, name: &str) -> String {
        format!("{}{name}", self.tag)
    }

    async fn append(&self, id: &str, expected: u64, records: &[Record]) {
        let appended = self.store.append(id, expected, records).await;
        appended.unwrap_or_else(|error| panic!("appending to {id:?} at {expected}: {error}"));
    }

    async fn expect(&self, id: &str, records: &[Record], rule: &str) {
        self.store.release(id);
        let loaded = self.store.load(id).try_concat().await;
        let loaded = loaded.unwrap_or_else(|error| panic!("loading {id:?}: {error}"));
        self.store.release(id);
        let count = self.store.count(id).await;
        let count = count.unwrap_or_else(|error| panic!("counting {id:?}: {error}"));
        assert_eq!(count, loaded.len() as u64, "`count` and `load` must agree");
        assert_eq!(loaded.len(), records.len(), "{rule}: the count of {id:?} is wrong");
        let differs = loaded.iter().zip(records).position(|(loaded, record)| loaded != record);
        assert_eq!(differs, None, "{rule}: a record of {id:?} differs");
    }
}

fn records(writer: &str, range: Range<u64>) -> Vec<Record> {
    let record = |seq| json!({"seq": seq, "writer": writer}).to_string();
    range.map(record).map(Record::new).collect()
}

fn expect_conflict(ended: Result<(), Error>, what: &str) {
    let is_conflict = ended.as_ref().is_err_and(|error| error.kind() == ErrorKind::Conflict);
    assert!(is_conflict, "{what} must fail with ErrorKind::Conflict, but gave {ended:?}");
}
