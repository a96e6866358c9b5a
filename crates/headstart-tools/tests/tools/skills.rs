//! Reading skills, and the two ways in which they reach the model.

use std::{fs, process::Command};

use headstart::{
    Agent, AgentBuilder, ErrorKind,
    message::{CallStatus, ToolResult},
    policy::{Mode, Permissions},
};
use headstart_sim::{Sim, Turn};
use headstart_tools::{Skill, Skills, SubAgent};
use serde_json::{Value, json};

use crate::support::{Folder, results, run};

const REVIEW: &str = "---\nname: review\ndescription: Review a café's code.\n---\n\n\
                      Read $ARGUMENTS.\nBe kind.\n";

fn skill(front_matter: &str) -> String {
    format!("---\n{front_matter}\n---\nThe steps.\n")
}

async fn load(folder: &Folder) -> Skills {
    Skills::load(folder.path("")).await.unwrap()
}

async fn load_one(content: impl AsRef<[u8]>) -> Skills {
    load(&Folder::new().file("one/SKILL.md", content)).await
}

fn names(skills: &Skills) -> Vec<&str> {
    skills.iter().map(Skill::name).collect()
}

fn agent(skills: &Skills, sim: &Sim) -> AgentBuilder {
    Agent::builder(sim.clone()).tools(skills.tools()).hooks(skills.hooks())
}

fn calling(inputs: impl IntoIterator<Item = Value>) -> Sim {
    let turn = inputs.into_iter().fold(Turn::new(), |turn, input| turn.call("skill", input));
    Sim::new([turn, Turn::new().text("Done.")])
}

async fn call(skills: &Skills, input: Value) -> ToolResult {
    results(&run(agent(skills, &calling([input]))).await).remove(0)
}

/// What the model is sent for a prompt.
async fn sent(skills: &Skills, prompt: &str) -> String {
    let sim = Sim::new(["Done."]);
    agent(skills, &sim).build().unwrap().query(prompt).await.unwrap();
    sim.requests()[0].last_user_text().to_owned()
}

#[tokio::test]
async fn a_file_reads_the_same_however_it_was_saved() {
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| -> Vec<u8> {
        text.encode_utf16().flat_map(bytes).collect()
    };
    let windows = format!("\u{FEFF}{}", REVIEW.replace('\n', "\r\n"));
    for content in [
        REVIEW.into(),
        windows.clone().into(),
        REVIEW.replace('\n', "\r").into(),
        format!("\n \n{}", REVIEW.replace("---", "--- \t")).into(),
        utf16(&windows, u16::to_le_bytes),
        utf16(&windows, u16::to_be_bytes),
    ] {
        let skills = load_one(content).await;
        let skill = skills.get("review").unwrap_or_else(|| panic!("{:?}", skills.problems()));
        assert_eq!(skill.description(), "Review a café's code.");
        assert_eq!(skill.instructions(), "Read $ARGUMENTS.\nBe kind.");
    }
}

#[tokio::test]
async fn front_matter_is_read_as_people_write_it() {
    for (front_matter, description) in [
        ("description: >\n  Two\n  lines.", "Two lines."),
        ("description: |\n  Two\n  ---\n  lines.", "Two --- lines."),
        ("description: Two\n  lines.", "Two lines."),
        ("# A comment\ndescription: \"Quoted: \\\"yes\\\"\\e[0m\"", "Quoted: \"yes\" [0m"),
        ("description: Use when: asked,\n  or: told", "Use when: asked, or: told"),
        ("name:\u{A0}one\ndescription:\u{A0}Pasted.", "Pasted."),
        ("description: >\n\tTwo\n\ttabs.\nmetadata:\n\tv: 1", "Two tabs."),
        ("description: Fix.\nargument-hint: [issue] [priority]", "Fix."),
        ("description: Rule: be brief.\nargument-hint: [room] or \"all\"", "Rule: be brief."),
        ("description: Tidy.\n\n  Keywords: broom\nlicense: MIT", "Tidy. Keywords: broom"),
        ("description: Tidy\nthe room.\nlicense: MIT", "Tidy the room."),
        ("metadata:\n  @acme/broom: 1.0\ndescription: Tidy.\nv: 1\nv: 2", "Tidy."),
        ("allowed-tools:\n- Bash(git:*)\n - *\ndescription: |\n  Tidy.", "Tidy."),
        ("description: [Beta] Tidy.", "[Beta] Tidy."),
        ("description: \"Tidy\" a room.", "\"Tidy\" a room."),
        ("description: 'Tidy Ada's room.'", "Tidy Ada's room."),
        ("description:Tidy.", "Tidy."),
        ("license: MIT\nmetadata:\n  v: 1.0\nallowed-tools: [Read]\ndescription: 42", "42"),
    ] {
        let skills = load_one(skill(front_matter)).await;
        let skill = skills.get("one").unwrap_or_else(|| panic!("{:?}", skills.problems()));
        assert_eq!((skill.description(), skill.instructions()), (description, "The steps."));
    }
}

#[tokio::test]
async fn a_title_gives_way_to_a_name_that_can_be_invoked() {
    let folder = Folder::new()
        .file("tidy/SKILL.md", skill("name: Room Tidying\ndescription: A."))
        .file("My Notes/SKILL.md", skill("description: A."))
        .file("new folder/SKILL.md", skill("name: Fix & Test (v2)\ndescription: A."))
        .file("? ?/SKILL.md", skill("description: A."));
    let skills = load(&folder).await;
    assert_eq!(names(&skills), ["fix-test-v2", "my-notes", "tidy"]);
    let [problem] = skills.problems() else { panic!("{:?}", skills.problems()) };
    assert!(problem.cause().starts_with("the name \"? ?\" must be"), "{problem}");
}

#[tokio::test]
async fn a_slip_never_offers_a_skill_that_is_kept_from_the_model() {
    for flag in [
        "disable-model-invocation: true",
        "  disable-model-invocation: true",
        "\"disable-model-invocation\": true",
        "disable_model_invocation: yes # careful",
        "disableModelInvocation:true",
        "Disable-Model-Invokation: \"true\"",
        "metadata:\n  disable-model-invocation: true",
        "metadata: {v: 1, model-invocable: false}",
        "enabled: false",
    ] {
        for before in ["", "tags: [a] b\n"] {
            let skills = load_one(skill(&format!("description: A.\n{before}{flag}"))).await;
            let skill = skills.get("one").unwrap_or_else(|| panic!("{:?}", skills.problems()));
            assert!(!skill.is_model_invocable(), "{flag}");
        }
    }
    let skills = load_one(skill("description: A.\nuser_invokable: no\nx:\n  enabled: false")).await;
    let skill = skills.get("one").unwrap();
    assert!(!skill.is_user_invocable() && skill.is_model_invocable());
}

#[tokio::test]
async fn skills_are_found_in_subfolders_but_not_inside_a_skill() {
    let folder = Folder::new()
        .file("chores/home/tidy/SKILL.md", skill("description: A."))
        .file("review/SKILL.md", REVIEW)
        .file("review/example/SKILL.md", skill("description: A."))
        .file("node_modules/other/SKILL.md", skill("description: A."))
        .link("chores/loop", "..");
    let skills = load(&folder).await;
    assert_eq!((names(&skills), skills.problems().len()), (vec!["review", "tidy"], 0));

    let skills = load(&Folder::new().file("tidy.md", REVIEW)).await;
    assert_eq!(skills.problems()[0].cause(), "no folder in it has a SKILL.md");
}

#[tokio::test]
async fn a_bad_file_is_reported_and_the_rest_load() {
    let doubling = (1..40).map(|n| format!("\nk{n}: &k{n} [*k{0}, *k{0}]", n - 1));
    let cases: [(Vec<u8>, &str); 16] = [
        (vec![], "it is empty"),
        ("# Title\n".into(), "does not begin with front matter"),
        ("---\ndescription: A.\n".into(), "no line of `---` ends"),
        (skill("").into(), "no `description`"),
        (skill("description:").into(), "no `description`"),
        (skill("description: A.\nuser-invocable: maybe").into(), "line 3"),
        (skill("description: \"A.").into(), "the front matter is not valid"),
        (skill("description: A.\ndescription: B.").into(), "duplicate"),
        (skill("tags: [a] b\ndescription: A.\n\nuser-invocable: maybe").into(), "line 5"),
        (skill(&format!("description: {}", "é".repeat(5000))).into(), "more than 4096 characters"),
        (skill(&format!("k0: &k0 x{}", doubling.collect::<String>())).into(), "not valid"),
        (b"\x89PNG\0\0".into(), "zero bytes"),
        (b"---\ndescription: Caf\xe9.\n---\n".into(), "line 2 is not UTF-8; save it as UTF-8"),
        (format!("\u{FEFF}\u{FEFF}{REVIEW}").into(), r#"but with "\u{feff}---""#),
        (skill("description: A.\ndisallowed-tools: Bash").into(), "cannot take tools away"),
        (vec![b'-'; 300_000], "larger than 256 KiB"),
    ];
    let mut folder = Folder::new().file("good/SKILL.md", REVIEW).file("README.md", "Skills.");
    for (number, (content, _)) in cases.iter().enumerate() {
        folder = folder.file(&format!("bad-{number:02}/SKILL.md"), content);
    }
    let skills = load(&folder).await;

    assert_eq!(names(&skills), ["review"]);
    assert_eq!(skills.problems().len(), cases.len());
    for (number, (problem, (_, cause))) in skills.problems().iter().zip(cases).enumerate() {
        assert_eq!(problem.path(), folder.path(&format!("bad-{number:02}/SKILL.md")));
        assert!(problem.cause().contains(cause), "{problem} does not say {cause:?}");
    }
}

#[tokio::test]
async fn folders_are_found_through_links_and_odd_ones_do_no_harm() {
    let folder = Folder::new()
        .file("../elsewhere/skill.md", skill("description: A."))
        .link("linked", "../elsewhere")
        .link("dangling", "../nowhere")
        .file(".git/SKILL.md", REVIEW)
        .file("pipe/notes.txt", "")
        .file("plain/notes.txt", "");
    assert!(Command::new("mkfifo").arg(folder.path("pipe/SKILL.md")).status().unwrap().success());

    let skills = load(&folder).await;
    assert_eq!(names(&skills), ["linked"]);
    let [dangling, pipe] = skills.problems() else { panic!("{:?}", skills.problems()) };
    assert_eq!(dangling.path(), folder.path("dangling"));
    assert_eq!(pipe.cause(), "it is not a regular file");

    assert_eq!(names(&Skills::load(folder.path("linked")).await.unwrap()), ["linked"]);
    assert!(Skills::load(folder.path("plain")).await.unwrap().tools().is_empty());
    let error = Skills::load(folder.path("absent")).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config);
    assert!(error.to_string().contains("absent"), "{error}");
}

#[tokio::test]
async fn of_two_skills_with_one_name_the_first_stays() {
    let ours = Folder::new().file("review/SKILL.md", REVIEW);
    let theirs = Folder::new()
        .file("review/SKILL.md", skill("description: Another."))
        .file("deploy/SKILL.md", skill("description: Ship."));
    let skills = load(&ours).await.merge(load(&theirs).await).merge(load(&ours).await);

    assert_eq!(names(&skills), ["deploy", "review"]);
    assert_eq!(skills.get("review").unwrap().folder(), ours.path("review"));
    let [problem] = skills.problems() else { panic!("{:?}", skills.problems()) };
    assert_eq!(problem.path(), theirs.path("review/SKILL.md"));
}

#[tokio::test]
async fn the_model_sees_instructions_only_once_it_loads_them() {
    let folder = Folder::new()
        .file("review/SKILL.md", REVIEW)
        .file("review/a/rules.md", "No tabs.\r\n")
        .file("review/z.py", "")
        .file("review/.env", "KEY=dummy");
    let sim = calling([
        json!({"name": "review", "arguments": "main.rs"}),
        json!({"name": "review", "file": "./a/rules.md"}),
        json!({"name": "review", "file": folder.path("review/a/rules.md")}),
        json!({"name": "revue"}),
    ]);
    let answers = results(&run(agent(&load(&folder).await, &sim)).await);

    let first = format!("{:?}", sim.requests()[0].request());
    assert!(first.contains("- review: Review a café") && !first.contains("Be kind"), "{first}");
    let expected = format!(
        "Follow the skill `review`, from {}:\n\nRead main.rs.\nBe kind.\n\n\
         The `skill` tool can read this skill's files:\n- z.py\n- a/rules.md",
        folder.path("review").display(),
    );
    assert_eq!(answers[0].text(), expected);
    assert_eq!([answers[1].text(), answers[2].text()], ["No tabs.\n"; 2]);
    assert!(answers[3].text().contains("No skill is named \"revue\""));
}

#[tokio::test]
async fn nothing_outside_a_skills_folder_is_read() {
    let folder = Folder::new()
        .file("review/SKILL.md", REVIEW)
        .file("review/.env", "private")
        .file("review-two/notes.txt", "private")
        .link("review/file", "../review-two/notes.txt")
        .link("review/folder", "..")
        .link("review/env", ".env");
    let skills = load(&folder).await;
    let absolute = folder.path("review-two/notes.txt");
    for (file, cause) in [
        ("../review-two/notes.txt", "outside"),
        ("../absent", "outside"),
        (absolute.to_str().unwrap(), "outside"),
        ("file", "outside"),
        ("folder/review-two/notes.txt", "outside"),
        (".env", "hidden"),
        ("env", "hidden"),
        (".", "not a regular file"),
    ] {
        let result = call(&skills, json!({"name": "review", "file": file})).await;
        assert_eq!(result.status, CallStatus::Failed);
        assert!(result.text().contains(cause), "{file}: {}", result.text());
    }
    assert!(call(&skills, json!({"name": "review"})).await.text().ends_with("Be kind."));

    fs::rename(folder.path("review"), folder.path("moved")).unwrap();
    let _folder = folder.link("review", "review-two");
    let result = call(&skills, json!({"name": "review", "file": "notes.txt"})).await;
    assert!(result.text().contains("outside"), "{}", result.text());
}

#[tokio::test]
async fn a_slash_and_a_name_invoke_a_skill() {
    let folder = Folder::new()
        .file("review/SKILL.md", REVIEW)
        .file("deploy/SKILL.md", skill("description: Ship."));
    let skills = load(&folder).await;
    for (prompt, ending) in [
        ("/review a.rs and b.rs\n", ":\n\nRead a.rs and b.rs.\nBe kind."),
        (" /review\r\n$ARGUMENTS $1", ":\n\nRead $ARGUMENTS $1.\nBe kind."),
        ("/deploy", ":\n\nThe steps."),
        ("/deploy to staging", ":\n\nThe steps.\n\nArguments: to staging"),
    ] {
        let text = sent(&skills, prompt).await;
        assert!(text.starts_with("Follow the skill") && text.ends_with(ending), "{text}");
    }
    for prompt in ["/etc/hosts is wrong", "/review/a.rs", "/reviews", "/", "Run /review", "review"]
    {
        assert_eq!(sent(&skills, prompt).await, prompt);
    }
}

#[tokio::test]
async fn arguments_cannot_be_multiplied_without_bound() {
    let skills = load_one(skill("description: A.") + &"$ARGUMENTS".repeat(20_000)).await;
    let result = call(&skills, json!({"name": "one", "arguments": "x".repeat(1000)})).await;
    assert!(result.text().contains("more than 4 MiB"), "{}", result.text());
}

#[tokio::test]
async fn a_skill_can_be_kept_from_the_model_or_from_the_user() {
    let folder = Folder::new()
        .file("deploy/SKILL.md", skill("description: Ship.\ndisable-model-invocation: true"))
        .file("deploy/hosts.txt", "staging")
        .file("style/SKILL.md", skill("description: Tone.\nuser-invocable: false"));
    let skills = load(&folder).await;

    let tools = skills.tools();
    assert!(tools[0].spec().description().ends_with(".\n\n- style: Tone."));
    for input in [json!({"name": "deploy"}), json!({"name": "deploy", "file": "SKILL.md"})] {
        assert_eq!(call(&skills, input).await.status, CallStatus::Failed);
    }
    assert!(sent(&skills, "/deploy").await.contains("The steps."));
    let hosts = call(&skills, json!({"name": "deploy", "file": "hosts.txt"})).await;
    assert_eq!(hosts.text(), "staging");
    assert_eq!(sent(&skills, "/style").await, "/style");
}

#[tokio::test]
async fn the_model_cannot_invoke_a_skill_through_a_sub_agent() {
    let skills = load_one(skill("description: Ship.\ndisable-model-invocation: true")).await;
    let delegate = Turn::new().call("child", json!({"task": "/one"}));
    let sim = Sim::from_fn(move |asked| match asked.last_user_text() {
        "Go." if asked.last_results().is_empty() => delegate.clone(),
        _ => "Done.".into(),
    });
    run(agent(&skills, &sim).tool(SubAgent::recursive("child", "Yourself."))).await;
    assert!(sim.requests().iter().any(|asked| asked.first_user_text() == "/one"));
}

#[tokio::test]
async fn a_rule_can_deny_one_skill() {
    let folder = Folder::new()
        .file("review/SKILL.md", REVIEW)
        .file("deploy/SKILL.md", skill("description: Ship."));
    let sim = calling([json!({"name": "deploy"}), json!({"name": "review"})]);
    let permissions = Permissions::new(Mode::Bypass).deny("skill(deploy)".parse().unwrap());
    let answers = results(&run(agent(&load(&folder).await, &sim).permissions(permissions)).await);
    assert_eq!([answers[0].status, answers[1].status], [CallStatus::Denied, CallStatus::Finished]);
}
