//! Which commands are taken for reads, and whether they really are.

use headstart::{
    Effects, Resource,
    event::Wait,
    message::CallStatus,
    policy::{Hooks, Mode, Permissions, Verdict},
};
use headstart_tools::{Bash, Footprint};
use proptest::{prelude::*, strategy::ValueTree, test_runner::TestRunner};
use serde_json::json;

use crate::{
    shell::{agent, repository, set_up, sh},
    support::{Call, Folder, overwrite, results, run},
};

/// One command a line, with `⏎` for a line break inside one.
pub(crate) fn commands(table: &str) -> Vec<String> {
    let lines = table.lines().map(str::trim).filter(|line| !line.is_empty());
    lines.map(|line| line.replace('⏎', "\n")).collect()
}

const READS: &str = r#"
    ls
    ls -la src *.txt
    cat a.txt | sort -r | uniq -c | head -2
    wc -l < a.txt
    grep -rn --include=*.rs 'fn main' . 2>/dev/null || echo "none: $?"
    rg -n -g '*.rs' main src
    rg --files
    tail -n +2 a.txt; cut -d p -f1 a.txt⏎nl a.txt && tac a.txt
    find . -type f \( -name '*.rs' -o -size -2k \) -not -path './.git/*'
    sed -n '1,2p;$p' a.txt
    sed -E 's/[a-p]+/x/g; /^r/d' a.txt
    sed 's/^[[:space:]]*//' a.txt
    awk -F: 'NR >= 2 || NF > 3 { print $1 }' a.txt; awk -F ' ' '{ printf "%s", $1 }' src/*.rs
    find . -name '*.rs' -print0 | xargs -0 -n 1 wc -l; ls | xargs -I{} grep -l pear {}
    set -euo pipefail; hexdump -C a.txt | column -t; ps || exit 1
    uniq -c a.txt
    diff -u a.txt <(sort a.txt)
    jq -r .name b.json
    du -sh; stat a.txt; file a.txt; tree -L 1; sha256sum a.txt; od -c a.txt; realpath a.txt
    date +%F; printf '%s\n' a; which ls; command -v ls; seq 3; sleep 0
    if [ -f a.txt ]; then cat a.txt; else echo no >&2; fi
    for f in src/*.rs; do echo "${f%.rs}"; cat "$f"; done
    case a in a) ls;; esac
    cd src && cat main.rs
    echo "$(cat a.txt | wc -l) lines in `pwd`" $((1 + 2))
    echo '$(touch x)' "\$(touch x)" # ; touch x
    cat <<'EOF'⏎$(touch x)⏎EOF
    echo "$(cat <<'EOF'⏎it's (nearly) done :)⏎EOF⏎)"
    ls \⏎ -l "$(pwd)"
    git status
    git status --porcelain -uno -vv
    git diff
    git --no-pager diff --stat HEAD -- a.txt
    cd src && git diff --name-only
    git -C src log --oneline -5 --format='%h %s'
    git log -p -n 1 HEAD@{0}; git show HEAD:a.txt; git blame a.txt; git shortlog -sn HEAD
    git remote get-url origin; git describe --tags --always
    git branch -a; git branch --list 'm*'; git tag -l; git remote -v; git stash list
    git ls-files -m; git ls-tree -r HEAD; git cat-file -p HEAD; git grep -n apple
    git rev-parse --short HEAD; git rev-list --count HEAD; git merge-base HEAD main
"#;

const OTHERS: &str = r#"
    touch x
    ./ls
    X=1 ls
    PATH=. ; ls
    for PATH in .; do ls; done
    ls > x
    ls >> x
    ls &> x
    ls >& x
    ls >&+1
    ls >| x
    cat <> x
    { ls; } > x
    cat < /dev/tcp/127.0.0.1/1
    cat < $file
    ls | tee x
    ls $(touch x)
    ls "`touch x`"
    ls <(touch x)
    ls > >(touch x)
    cat <<< $(touch x)
    cat <<E⏎$(touch x)⏎E
    cat <<E $(touch x)⏎E
    cat <<E⏎E\⏎⏎touch x⏎E
    echo "$(cat <<E⏎E)"; touch x; echo "⏎E⏎)"
    echo "$\⏎(touch x)"
    echo "$(case a in a) touch x;; esac)"
    echo \$'a\' ; touch x #'
    echo ${a:-$(touch x)}
    echo ${a:=1}
    echo ${a@P}
    echo $((a))
    echo {PATH}>/dev/null
    [[ a -eq 1 ]]
    test -v 'a[$(touch x)]'
    printf -v PATH .
    printf %n PATH
    ls() { touch x; }; ls
    $cmd
    find . -delete
    find . -exec touch x \;
    find . -fprint x
    find *
    sort -o x a.txt
    sort -ro x a.txt
    sort --out=x a.txt
    sort --compress-program=sh a.txt
    sort *
    sort {-o,x} a.txt
    sort $'\x2do' x
    sort "$flag" x
    uniq a.txt x
    uniq a*
    sed -i s/a/b/ a.txt
    sed -n 'w x' a.txt
    sed 's/a/b/w x' a.txt
    sed 's/[/]/b/w x' a.txt
    sed '1e touch x' a.txt
    sed -n p -e 'w x' a.txt
    rg --pre sh a
    rg -z a
    tree -o x
    tree -Io a x
    tree -aLo 1 x
    file -C
    date 01010000
    env touch x
    command touch x
    xargs touch
    xargs sort
    xargs -I cat cat x
    xargs --process-slot-var=PATH cat
    set -a
    set -o posix
    sed 's/[[:space:]/]/b/w x' a.txt
    awk 'BEGIN { system("touch x") }'
    awk 'BEGIN { "touch x" | getline }'
    awk '{ print > "x" }' a.txt
    awk '{ printf "a" | "sh" }' a.txt
    awk -i inplace 1 a.txt
    awk -F: -f a.txt
    awk 1 *
    awk "$program"
    git describe --dirty
    git remote set-url a b
    git branch -D main
    git branch new
    git tag v1
    git stash
    git remote add a b
    git diff --output=x
    git diff --ext-diff
    git log -S -- --output=x
    git log --format=%G?
    git grep -O a
    git -c core.fsmonitor=./x status
    git --git-dir=x status
    cd $dir && git status
    echo 'unclosed
"#;

/// The effects of calls, none of which runs.
async fn effects(
    folder: &Folder,
    bash: Bash,
    calls: impl IntoIterator<Item = Call>,
) -> Vec<Effects> {
    let refuse = Hooks::new().guard(|_| async { Ok(Verdict::deny("Only looking.")) });
    let outcome = run(agent(folder, bash, calls).hooks(refuse)).await;
    outcome.timeline.calls.iter().map(|call| call.effects.clone().unwrap()).collect()
}

async fn assert_effects(folder: &Folder, commands: &[String], expected: Effects) {
    let found = effects(folder, Bash::new(), commands.iter().map(|command| sh(command))).await;
    assert_eq!(found.len(), commands.len());
    let wrong: Vec<_> =
        commands.iter().zip(found).filter(|(_, found)| *found != expected).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

fn unknown() -> Effects {
    Effects::everything().irreversible()
}

#[tokio::test]
async fn every_read_leaves_a_real_repository_as_it_was() {
    let folder = repository().file("a.txt", "pear\napple\nfig\n");
    // A file whose time has changed is what makes git want to refresh its index.
    set_up(&folder, "touch -t 200101010000 b.json src/main.rs");
    let (reads, before) = (commands(READS), folder.snapshot());
    assert_effects(&folder, &reads, Effects::read_only()).await;

    let results =
        results(&run(agent(&folder, Bash::new(), reads.iter().map(|read| sh(read)))).await);
    assert!(folder.snapshot() == before);
    for (read, result) in reads.iter().zip(&results).filter(|(read, _)| read.contains("git ")) {
        assert_eq!(result.status, CallStatus::Finished, "{read}: {}", result.text());
    }
    let changed = reads.iter().position(|read| read.ends_with("--name-only")).unwrap();
    assert_eq!(results[changed].text(), "a.txt\n");
}

#[tokio::test]
async fn whatever_may_do_more_writes_everything() {
    assert_effects(&repository(), &commands(OTHERS), unknown()).await;
}

#[tokio::test]
async fn input_made_to_hang_or_crash_the_parser_writes_everything() {
    let nested = |open: &str, close: &str, depth| {
        format!("{}touch x{}", open.repeat(depth), close.repeat(depth))
    };
    let mut hostile = commands(
        "cat <<'' \n echo $(cat <<  ) \n ls 99999999999>x \n echo ~99999999999999999999 >x",
    );
    for (open, close) in [
        ("(", ")"),
        ("( ", " )"),
        ("{ ", "; }"),
        ("echo $(", ")"),
        ("echo \"$(", ")\""),
        ("${a:-", "}"),
        ("a[", "]"),
        ("a=$(", ")"),
        ("a=${b:-", "}"),
        ("a=\"$[", "]\""),
        ("a=$((", "))"),
        ("cat <(", ")"),
        ("if ", "; then :; fi"),
        ("case a in a) ", " esac"),
        ("[[ ! ", " ]]"),
        ("! ", ""),
        ("ls | ", ""),
    ] {
        hostile.extend([60, 199, 10_000].map(|depth| nested(open, close, depth)));
        hostile.push(nested(open, "", 60));
    }
    hostile.push(format!("a=({}) b", nested("[$(", ")]", 60)));
    hostile.push(format!("echo \"$(echo '{}')\" >x", ")".repeat(60_000)));
    assert_effects(&Folder::new(), &hostile, unknown()).await;
}

#[tokio::test]
async fn no_jumble_of_syntax_that_runs_unasked_changes_anything() {
    let pieces = [
        "echo ",
        "echo ",
        "cat ",
        "touch x",
        ";touch x;",
        "\ntouch x\n",
        "$(touch x)",
        " ",
        " ",
        "\n",
        ";",
        "&",
        "|",
        "'",
        "'",
        "\"",
        "\"",
        "`",
        "\\",
        "\\\n",
        "$",
        "$(",
        "(",
        ")",
        ")",
        "${",
        "{",
        "}",
        "#",
        " #",
        "<",
        ">",
        "<<E",
        "<<'E'",
        "<<-E",
        "\nE\n",
        "E",
        "$'",
        "\t",
        "\r",
        "a=",
        "!",
    ];
    let jumble = prop::collection::vec(prop::sample::select(pieces.to_vec()), 1..13);
    let mut runner = TestRunner::deterministic();
    let folder = Folder::new();
    let (before, mut ran) = (folder.snapshot(), 0);
    for _ in 0..10 {
        let mut next =
            || format!("echo {}", jumble.new_tree(&mut runner).unwrap().current().concat());
        let batch: Vec<_> = (0..50).map(|_| next()).collect();
        let calls = batch.iter().map(|command| sh(command));
        let reads = Permissions::new(Mode::Plan).allow("bash".parse().unwrap());
        let results = results(&run(agent(&folder, Bash::new(), calls).permissions(reads)).await);
        let allowed =
            batch.iter().zip(results).filter(|(_, result)| result.status != CallStatus::Denied);
        let allowed: Vec<_> = allowed.map(|(command, _)| command).collect();
        assert!(folder.snapshot() == before, "one of {allowed:#?}");
        ran += allowed.len();
    }
    assert!(ran > 20);
}

#[tokio::test]
async fn git_runs_no_program_that_the_repository_names() {
    let folder = repository().file("a.txt", "changed").file(".gitattributes", "* diff=d filter=f");
    let folder = folder.file(".git/hooks/post-index-change", "#!/bin/sh\ntouch ran");
    set_up(
        &folder,
        "chmod +x .git/hooks/*; git config core.fsmonitor 'touch ran'; touch -t 200101010000 b.json",
    );
    run(agent(&folder, Bash::new(), [sh("git status"), sh("git diff")])).await;
    assert!(!folder.path("ran").exists());

    for key in ["diff.external", "diff.d.textconv", "diff.d.command", "filter.f.clean"] {
        set_up(&folder, &format!("git config {key} 'touch ran'"));
        assert_effects(&folder, &commands("git diff"), unknown()).await;
        set_up(&folder, &format!("git config --unset {key}"));
    }
}

#[tokio::test]
async fn git_is_judged_after_an_earlier_call_has_changed_its_settings() {
    let folder = repository();
    let settings = folder.text(".git/config") + "[diff]\nexternal = true\n";
    let calls = [overwrite(".git/config", &settings), sh("git diff")];
    let outcome = run(agent(&folder, Bash::new(), calls)).await;
    assert_eq!(outcome.timeline.calls[1].effects, Some(unknown()));
}

#[tokio::test]
async fn a_declared_command_conflicts_with_just_what_it_touches() {
    let folder = Folder::new().file("src/a", "").file("build/a", "").link("target", "build");
    let database = Effects::writes(Resource::new("database"));
    let bash = Bash::new()
        .declare("cargo check*", Footprint::new().reads("src").writes("target").keeps_links())
        .declare("migrate", Footprint::new().and(database.clone()));
    let calls = [
        sh("cargo check -q 2>&1 | tail -3"),
        ("read_file", json!({"path": "src/a"})),
        ("write_file", json!({"path": "notes", "content": ""})),
        ("write_file", json!({"path": "src/a", "content": ""})),
        ("read_file", json!({"path": "build/a"})),
        sh("ls"),
    ];
    let found = effects(&folder, bash.clone(), calls).await;
    let conflicts: Vec<_> = found[1..].iter().map(|other| found[0].conflicts_with(other)).collect();
    assert_eq!(conflicts, [false, false, true, true, true]);
    assert!(!found[0].is_irreversible());

    let others =
        ["cargo check > log", "cd src && cargo check", "X=1 cargo check", "cargo check $X"];
    assert_eq!(effects(&folder, bash.clone(), others.map(sh)).await, vec![unknown(); 4]);
    assert_eq!(effects(&folder, bash, [sh("'migrate'")]).await, [database]);
}

#[tokio::test]
async fn a_path_is_resolved_after_a_declared_command_that_may_make_a_link() {
    let folder = Folder::new().file("real/a", "");
    let bash = Bash::new().declare("ln -s real link", Footprint::new().writes("link"));
    let calls = [
        sh("ln -s real link"),
        ("write_file", json!({"path": "link/a", "content": "new"})),
        ("read_file", json!({"path": "real/a"})),
    ];
    let outcome = run(agent(&folder, bash, calls)).await;
    let [link, write, read] = &outcome.timeline.calls[..] else { panic!("three calls were made") };
    assert!(!link.waited_for.contains(&Wait::MessageEnd));
    assert!(write.effects.as_ref().unwrap().conflicts_with(read.effects.as_ref().unwrap()));
    assert!(results(&outcome)[2].text().contains("new"));
}
