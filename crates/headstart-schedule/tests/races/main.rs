//! The scheduler's races, in every interleaving that loom finds with up to three preemptions.
//!
//! The scheduler's source is compiled here a second time, on loom's mutex.

#![allow(dead_code, unreachable_pub)]

#[path = "../../src/effects.rs"]
mod effects;
#[path = "../../src/index.rs"]
mod index;
#[path = "../../src/line.rs"]
mod line;
#[path = "../../src/locks.rs"]
mod locks;
#[path = "../../src/mode.rs"]
mod mode;
#[path = "../../src/refused.rs"]
mod refused;
#[path = "../../src/resource.rs"]
mod resource;
#[path = "../../src/scheduler.rs"]
mod scheduler;
#[path = "../../src/state.rs"]
mod state;
#[path = "../../src/ticket.rs"]
mod ticket;
#[path = "../../src/turn.rs"]
mod turn;
#[path = "../../src/write_log.rs"]
mod write_log;

mod sync {
    pub(crate) use loom::sync::{Mutex, MutexGuard};

    pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
        mutex.lock().unwrap()
    }
}

use std::{
    future::poll_fn,
    sync::{Arc, atomic::Ordering::SeqCst},
};

use loom::{future::block_on, thread};

use self::{
    effects::Effects,
    locks::Lock,
    mode::Dispatch,
    resource::Resource,
    scheduler::{Batch, Scheduler},
    ticket::Reservation,
};

fn check(scenario: fn()) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(scenario);
}

fn write() -> Effects {
    Effects::writes(Resource::new("a"))
}

fn classified(batch: &Batch, effects: Effects) -> Reservation {
    let reservation = batch.reserve();
    reservation.ticket().classify(effects);
    reservation
}

fn ready_write(batch: &Batch) -> Reservation {
    let reservation = classified(batch, write());
    block_on(reservation.ticket().turn()).unwrap();
    reservation
}

#[test]
fn an_abort_knows_for_certain_whether_a_write_has_started() {
    check(|| {
        let batch = Scheduler::new().batch(Dispatch::Eager);
        let reservation = ready_write(&batch);
        let ticket = reservation.ticket().clone();
        let call = thread::spawn(move || ticket.pass_gate().is_ok());
        let reported = batch.abort().write_started();
        let seen_on_the_ticket = reservation.ticket().has_started();
        assert_eq!([reported, seen_on_the_ticket], [call.join().unwrap(); 2]);
    });
}

#[test]
fn of_two_tries_at_a_write_exactly_one_is_admitted() {
    check(|| {
        let batch = Scheduler::new().batch(Dispatch::Eager);
        let reservation = ready_write(&batch);
        let tries = [(); 2].map(|()| {
            let ticket = reservation.ticket().clone();
            thread::spawn(move || ticket.pass_gate().is_ok())
        });
        assert_eq!(tries.map(|it| u8::from(it.join().unwrap())).iter().sum::<u8>(), 1);
    });
}

#[test]
fn a_withdrawal_knows_for_certain_whether_the_call_has_started() {
    check(|| {
        let batch = Scheduler::new().batch(Dispatch::Eager);
        let reservation = ready_write(&batch);
        let ticket = reservation.ticket().clone();
        let late_layer = thread::spawn(move || ticket.pass_gate().is_ok());
        assert_eq!(reservation.ticket().withdraw(), late_layer.join().unwrap());
    });
}

#[test]
fn a_write_that_starts_as_its_caller_gives_up_keeps_its_place() {
    check(|| {
        let scheduler = Scheduler::new();
        let batch = scheduler.batch(Dispatch::Eager);
        let reservation = ready_write(&batch);
        let ticket = reservation.ticket().clone();
        let caller = thread::spawn(move || drop(reservation));
        let admission = ticket.pass_gate();
        caller.join().unwrap();
        let now = scheduler.version();
        assert_eq!(scheduler.is_current(now, &write()), admission.is_err());
        assert_eq!(ticket.is_working(), admission.is_ok());
    });
}

// In the rest, loom reports a deadlock if a wake-up is lost.

#[test]
fn a_waiting_call_hears_of_the_end_before_it_and_of_the_commit() {
    check(|| {
        let batch = Arc::new(Scheduler::new().batch(Dispatch::Eager));
        let first = batch.reserve();
        let second = classified(&batch, write().irreversible());
        let ending = thread::spawn(move || {
            first.ticket().classify(write());
            drop(first);
        });
        let reader = batch.clone();
        let committing = thread::spawn(move || reader.commit());
        block_on(second.ticket().turn()).unwrap();
        assert!(batch.is_committed());
        ending.join().unwrap();
        committing.join().unwrap();
    });
}

#[test]
fn a_waiting_call_hears_of_an_abort() {
    check(|| {
        let batch = Arc::new(Scheduler::new().batch(Dispatch::Eager));
        let _first = ready_write(&batch);
        let second = classified(&batch, write());
        let reader = batch.clone();
        let aborting = thread::spawn(move || reader.abort().write_started());
        assert!(block_on(second.ticket().turn()).is_err());
        block_on(batch.aborted());
        assert!(!aborting.join().unwrap());
    });
}

#[test]
fn two_sessions_get_a_lock_one_after_the_other() {
    check(|| {
        let table = Arc::new(sync::Mutex::default());
        let stock = Arc::new(loom::sync::atomic::AtomicU32::new(2));
        let sessions = [(); 2].map(|()| {
            let (table, stock) = (table.clone(), stock.clone());
            thread::spawn(move || {
                let lock = Lock::request(&table, write().into(), Vec::new());
                block_on(poll_fn(|cx| lock.poll_granted(cx))).unwrap();
                stock.store(stock.load(SeqCst) - 1, SeqCst);
            })
        });
        sessions.into_iter().for_each(|session| session.join().unwrap());
        assert_eq!(stock.load(SeqCst), 0);
    });
}
