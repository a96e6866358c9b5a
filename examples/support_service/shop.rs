//! The shop's own data. Every query names the tenant.

use std::{collections::HashMap, sync::Arc, time::Duration};

use deadpool_postgres::{Manager, Pool, Runtime};
use headstart::BoxError;
use serde::Serialize;
use tokio::sync::{Mutex, Semaphore};
use tokio_postgres::NoTls;

use crate::desk::Tenant;

pub const PAYMENTS_AT_ONCE: u32 = 32;

/// Tenant, number, item, and the price in cents.
const SAMPLES: [(&str, i64, &str, i64); 3] =
    [("acme", 1, "anvil", 2_500), ("acme", 2, "piano", 900_000), ("globex", 3, "hammock", 8_000)];

#[derive(Clone, Serialize)]
pub struct Order {
    item: String,
    paid: i64,
    pub refunded: i64,
}

impl Order {
    pub fn allows(&self, cents: u32) -> bool {
        self.refunded + i64::from(cents) <= self.paid
    }
}

#[derive(Clone)]
pub struct Shop {
    orders: Orders,
    /// One permit for each payment under way, across all conversations.
    pub payments: Arc<Semaphore>,
}

#[derive(Clone)]
enum Orders {
    Memory(Arc<Mutex<HashMap<(&'static str, i64), Order>>>),
    Postgres(Pool),
}

impl Shop {
    pub fn in_memory() -> Self {
        let orders = SAMPLES.map(|(tenant, number, item, paid)| {
            ((tenant, number), Order { item: item.into(), paid, refunded: 0 })
        });
        Self::new(Orders::Memory(Arc::new(Mutex::new(orders.into()))))
    }

    /// Unlike the store's, this pool has no TLS. It fails if the URL asks for it.
    pub async fn connect(url: &str) -> Result<Self, BoxError> {
        let limit = Some(Duration::from_secs(20));
        let pool = Pool::builder(Manager::new(url.parse()?, NoTls)).max_size(16);
        let pool =
            pool.runtime(Runtime::Tokio1).wait_timeout(limit).create_timeout(limit).build()?;
        let client = pool.get().await?;
        // The lock lets replicas start at once.
        let create = "SELECT pg_advisory_xact_lock(1);
            CREATE TABLE IF NOT EXISTS orders (tenant text, number bigint, item text NOT NULL,
                paid bigint NOT NULL, refunded bigint NOT NULL, PRIMARY KEY (tenant, number))";
        client.batch_execute(create).await?;
        for (tenant, number, item, paid) in SAMPLES {
            let insert = "INSERT INTO orders VALUES ($1, $2, $3, $4, 0) ON CONFLICT DO NOTHING";
            client.execute(insert, &[&tenant, &number, &item, &paid]).await?;
        }
        Ok(Self::new(Orders::Postgres(pool)))
    }

    pub async fn order(
        &self,
        Tenant(tenant): Tenant,
        number: u32,
    ) -> Result<Option<Order>, BoxError> {
        let number = i64::from(number);
        match &self.orders {
            Orders::Memory(orders) => Ok(orders.lock().await.get(&(tenant, number)).cloned()),
            Orders::Postgres(pool) => {
                let find =
                    "SELECT item, paid, refunded FROM orders WHERE tenant = $1 AND number = $2";
                let row = pool.get().await?.query_opt(find, &[&tenant, &number]).await?;
                Ok(row.map(|row| Order {
                    item: row.get(0),
                    paid: row.get(1),
                    refunded: row.get(2),
                }))
            }
        }
    }

    /// Returns whether it paid. Other conversations and replicas may pay too, so the balance is
    /// checked here as well.
    pub async fn refund(
        &self,
        Tenant(tenant): Tenant,
        number: u32,
        cents: u32,
    ) -> Result<bool, BoxError> {
        let _permit = self.payments.acquire().await?;
        let (number, amount) = (i64::from(number), i64::from(cents));
        match &self.orders {
            Orders::Memory(orders) => {
                let mut orders = orders.lock().await;
                let order = orders.get_mut(&(tenant, number)).filter(|order| order.allows(cents));
                Ok(order.map(|order| order.refunded += amount).is_some())
            }
            Orders::Postgres(pool) => {
                let pay = "UPDATE orders SET refunded = refunded + $3
                    WHERE tenant = $1 AND number = $2 AND refunded + $3 <= paid";
                Ok(pool.get().await?.execute(pay, &[&tenant, &number, &amount]).await? == 1)
            }
        }
    }

    fn new(orders: Orders) -> Self {
        Self { orders, payments: Arc::new(Semaphore::new(PAYMENTS_AT_ONCE as usize)) }
    }
}
