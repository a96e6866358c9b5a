use serde_json::json;

use super::*;
use crate::message::CallStatus;

/// The runtime's tests pin the others, in the order of a real run.
#[test]
fn the_json_of_the_rarer_events_is_pinned() {
    let run = RunId::new();
    let lost = Event {
        kind: EventKind::Lost { count: 2 },
        session: "s".into(),
        run,
        attempt: 1,
        at: Duration::ZERO,
    };
    let kinds = [
        EventKind::NoticeDelivered { source: "ci".into() },
        EventKind::AsideStarted { notice: Notice::user("Why?").independent() },
        EventKind::Compacted { messages: 3 },
        EventKind::TaskFinished { result: ToolResult::new("c1", CallStatus::Failed, "No.") },
        EventKind::Nested { id: "c1".into(), event: Box::new(lost) },
    ];
    let notice =
        json!({"source": "user", "payload": "Why?", "urgency": "independent", "from_user": true});
    let result = json!({"id": "c1", "status": "failed", "content": [{"text": {"text": "No."}}]});
    let lost =
        json!({"type": "lost", "count": 2, "session": "s", "run": run, "attempt": 1, "at_ms": 0.0});
    let expected = json!([
        {"type": "notice_delivered", "source": "ci"},
        {"type": "aside_started", "notice": notice},
        {"type": "compacted", "messages": 3},
        {"type": "task_finished", "result": result},
        {"type": "nested", "id": "c1", "event": lost},
    ]);
    assert_eq!(json!(kinds), expected);
}
