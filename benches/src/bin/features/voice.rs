//! What speaking a session costs: its sentences, and a barge-in.

use headstart::{Agent, BoxError, session::Session};
use headstart_sim::{Sim, Turn};
use headstart_ui::voice::{Speech, Voice};

use crate::{
    project::{Text, in_bytes},
    table::{compare, sizes, timed},
};

pub async fn measure() -> Result<(), BoxError> {
    let mut text = Text::new()?;
    for bytes in sizes(300, 20_000, 100) {
        sentences(&text.draw(bytes)).await?;
    }
    for turns in sizes(10, 2000, 1) {
        barge_in(&text.draw(300), turns).await?;
    }
    Ok(())
}

/// A session whose model gives this answer to every prompt, with one delta for each token.
fn answering(answer: &str) -> Result<Session, BoxError> {
    let answer = Turn::new().delta_size(4).text(answer);
    let model = Sim::from_fn(move |_| answer.clone()).with_checks(false).with_log_size(0);
    Ok(Agent::builder(model).build()?.session())
}

async fn sentences(answer: &str) -> Result<(), BoxError> {
    let spoken = async || {
        let mut voice = Voice::new(&answering(answer)?);
        timed(async {
            voice.hear("Go.");
            while voice.next().await.ok_or("the session has closed")? != Speech::Finished {}
            Ok(())
        })
        .await
    };
    let events = async || {
        let session = answering(answer)?;
        timed(async {
            let mut run = session.send("Go.");
            while run.next().await.is_some() {}
            Ok(run.await?)
        })
        .await
    };
    let what = format!("`Voice`, an answer of {}", in_bytes(answer.len()));
    compare(&what, spoken, "the run's own events", events).await
}

async fn barge_in(answer: &str, turns: usize) -> Result<(), BoxError> {
    let session = answering(answer)?;
    for _ in 0..turns {
        session.send("Go.").await?;
    }
    // Filler that the session does not know of, so that the texts have to be aligned.
    let heard = format!("One moment. {}", &answer[..answer.floor_char_boundary(answer.len() / 2)]);
    let cut = async || {
        let run = session.send("Go.").await?.run;
        timed(async { Ok(session.barge_in(run, &heard).await?) }).await
    };
    let turn = async || timed(async { Ok(session.send("Go.").await?) }).await;
    compare(&format!("a barge-in after {turns} turns"), cut, "one more turn", turn).await
}
