//! The two stores, and the journal's format.

use headstart::store::{FileStore, MemoryStore};
use headstart_sim::check_store;

#[tokio::test]
async fn the_memory_store_keeps_the_contract() {
    check_store(MemoryStore::new()).await;
}

#[tokio::test]
async fn the_file_store_keeps_the_contract() {
    let folder = tempfile::tempdir().unwrap();
    check_store(FileStore::new(folder.path().join("sessions"))).await;
    assert_eq!(folder.path().read_dir().unwrap().count(), 1, "no id leads out of the folder");
}
