use crate::support::{Rig, ended};

#[tokio::test]
async fn the_demo_draws_three_timelines_in_80_columns_with_no_key() {
    let rig = Rig::new(["unused"]).await;
    let demo = rig.command(&["demo"]).env_remove("ANTHROPIC_API_KEY").spawn().unwrap();
    let out = ended(demo).await.expect(0).out;

    assert!(out.contains("The model is scripted"), "{out}");
    for title in ["Sequential:", "AfterMessage:", "The default:"] {
        assert!(out.contains(title), "{out}");
    }
    let bars = out.lines().filter(|line| line.starts_with("find_flights") && line.contains('█'));
    assert_eq!(bars.count(), 3, "{out}");
    assert!(out.lines().all(|line| line.chars().count() <= 80), "{out}");
    assert!(rig.requests().is_empty(), "the demo has a server of its own");
}
