//! Images that a server rejects.

use headstart::message::Media;
use serde_json::Value;

use super::server::*;
use crate::support::assert_has;

#[tokio::test(start_paused = true)]
async fn a_model_that_cannot_see_goes_without_and_the_next_one_sees_again() {
    for (answer, most) in [
        (refuse(404, "No endpoints found that support image input"), 1),
        (refuse(500, "this model is not multimodal"), 6),
        (refuse(403, "Vision is not supported on this plan."), 2),
        (refuse(400, "content must be a string"), 22),
        (refuse(400, "Invalid content type. image_url is only supported by certain models."), 3),
    ] {
        let server = Server::default();
        let agent = server.agent(&[Act::Photo(4); 12], when(|it| images(it) > 0, answer.clone()));
        let session = agent.build().unwrap().session();
        finishes(session.send("Go."), &answer).await;
        assert!(server.refusals() <= most, "{answer:?}: {}", server.refusals());

        let sighted = headstart_sim::Sim::new(["Done."]).with_checks(false);
        session.send("Look.").model(sighted.clone()).await.unwrap();
        let seen = format!("{:?}", sighted.requests()[0].messages());
        assert_eq!(seen.matches("image/gif").count(), 12);
    }
}

#[tokio::test(start_paused = true)]
async fn the_oldest_images_give_way() {
    for (answer, most) in [
        (refuse(400, "At most 3 image(s) may be provided in one request."), 1),
        (refuse(400, "4 images provided, but the model supports a maximum of 3 images."), 1),
        (refuse(400, "Request contains 4 images, exceeding the maximum of 3 allowed"), 1),
        (refuse(413, "failed to parse request"), 1),
        (refuse(400, "Nope."), 6),
    ] {
        let server = Server::default();
        let agent = server.agent(&[Act::Photo(4); 9], when(|it| images(it) > 3, answer.clone()));
        finishes(go(agent), &answer).await;
        let shown: Vec<u16> = (0..9).filter(|n| shows(&server.last(), &picture(4, *n))).collect();
        assert_eq!(shown, [6, 7, 8], "{answer:?}");
        assert!(server.refusals() <= most, "{answer:?}: {}", server.refusals());
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_images_that_the_error_describes_give_way() {
    let mut script = [Act::Photo(4); 8];
    script[2] = Act::Photo(2_400);
    let is_crowded = |body: &Value| images(body) > 5 && shows(body, &picture(2_400, 2));
    let words =
        "messages.5.content.0.image: dimensions exceed the size for many images: 2000 pixels";
    let server = Server::default();
    let run = go(server.agent(&script, when(is_crowded, refuse(400, words))));
    assert_has(&finishes(run, words).await.1[0], "images of over 2000 pixels");
    assert_eq!((server.refusals(), images(&server.last())), (1, 7));
}

#[tokio::test(start_paused = true)]
async fn one_damaged_image_costs_no_other() {
    for words in ["Could not process image", "Invalid request.", "Unsupported image."] {
        let server = Server::default();
        let rule = when(|body| shows(body, &picture(4, 3)), refuse(400, words));
        finishes(go(server.agent(&[Act::Photo(4); 8], rule)), words).await;
        assert_eq!(images(&server.last()), 7);
    }
}

#[tokio::test(start_paused = true)]
async fn an_image_in_the_prompt_is_never_dropped_behind_its_senders_back() {
    let rule = when(|body| images(body) > 0, refuse(400, "Images are not supported."));
    let session = Server::default().agent(&[], rule).build().unwrap().session();
    let failure = session.send("Look.").image(picture(4, 4)).await.unwrap_err();
    assert_has(failure.to_string(), "send the prompt without its images");
    finishes(session.send("Never mind."), "the next prompt").await;
}

#[tokio::test(start_paused = true)]
async fn one_damaged_document_costs_no_other() {
    let pdf = |text: &str| Media::from_bytes("application/pdf", text);
    let (good, bad) = (pdf("%PDF good"), pdf("%PDF torn"));
    let (server, refused) = (Server::default(), bad.clone());
    let rule = when(move |body| shows(body, &refused), refuse(400, "The PDF is not valid."));
    let session = server.agent(&[], rule).build().unwrap().session();
    finishes(session.send("Read.").document(good.clone()), "the good one").await;
    session.send("Read.").document(bad).await.unwrap_err();
    finishes(session.send("Never mind."), "the next prompt").await;
    assert!(shows(&server.last(), &good));
}
