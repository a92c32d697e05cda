//! Stores: reading and writing through them, and their access control.

use std::os::unix::fs::symlink;

use corral_agent::KernelFactoryLoader;
use corral_coordinator::{ExecutionOptions, Job as _, RunDirectory, StartMode};
use corral_jobs::{
    JobSettings, Planner, load_copy_kernel_factory, load_kernel_factory_except_programs,
};
use corral_proto::{
    Access, AccessGrant, AgentId, ReadRequest, RegisterRequest, RowRange, connect,
    coordinator_message,
};
use corral_store::IoManifest;
use tonic::Code;

use crate::copy::{assert_stripes, generate_random_bytes, list_staged_files, wait_for_commits};
use crate::harness::{
    REMOTE_ONLY, TestDirectory, format_index_lines, quote_path, repository_root, wait_until,
};
use crate::oracle::TestRecording;
use crate::raw_client::{RawClient, build_register_request, read_access};

const BOTH_STORES: &str = "--store a.store.json --store b.store.json";

#[test]
fn every_format_at_store_matches_local_result() {
    let directory = TestDirectory::new();
    let fixtures = quote_path(&repository_root().join("tests/recordings"));
    directory
        .spawn_command(&format!("cp -r {fixtures} a"))
        .expect_exit(0);
    let _store = directory.spawn_store("a", "");
    let job = "--window 64 --step 64 --store a.store.json";
    directory
        .spawn_corral(&format!("correlate a {job} --out expected"))
        .expect_exit(1);
    directory
        .spawn_corral(&format!("correlate a:. {job} --out out"))
        .expect_exit(1);
    assert!(
        directory
            .read_text("out/failures.csv")
            .contains("a:/filter_401.h5")
    );
    let recordings = directory.read_lines("expected/recordings.csv").split_off(1);
    assert!(recordings.len() > 30);
    assert_eq!(
        directory.read_lines("out/recordings.csv").len(),
        recordings.len() + 1
    );
    for name in recordings
        .iter()
        .map(|line| line.split(',').next().unwrap())
    {
        directory.assert_same_results(&format!("out/{name}"), &format!("expected/{name}"));
    }
    // The first line names the path, which differs.
    let remote = directory
        .run_corral("info a:edf.edf --stats --store a.store.json")
        .stdout;
    let local = directory.run_corral("info a/edf.edf --stats").stdout;
    assert_eq!(
        remote.split_once('\n').unwrap().1,
        local.split_once('\n').unwrap().1
    );
}

#[test]
fn layouts_spike_tables_and_programs_work_on_store_data() {
    let directory = TestDirectory::new();
    directory.write(
        "a/in.npy",
        TestRecording::random(3, 5000).encode_int16_npy(),
    );
    directory.write("a/lines", format_index_lines(30_000));
    directory.write(
        "a/spikes.csv",
        "channel,time_s\nx,0.1\ny,0.101\nx,0.5\ny,0.9\n",
    );
    for name in ["layout.csv", "a/layout.csv"] {
        directory.write(name, "label,x,y\n0,1,2\n1,3,4\n2,5,6\n");
    }
    let _store = directory.spawn_store("a", "--local 1");
    for arguments in [
        "@in.npy --layout layout.csv --pick 2,0",
        "@in.npy --layout @layout.csv",
        "a/in.npy --layout @layout.csv",
        "@spikes.csv --measure sttc",
    ] {
        directory.run_corral(&format!(
            "correlate {} --out expected --force",
            arguments.replace('@', "a/")
        ));
        directory.run_corral(&format!(
            "correlate {} --store a.store.json --out out --force",
            arguments.replace('@', "a:")
        ));
        directory.assert_same_results("out", "expected");
    }
    directory.run_corral(
        "run --input a:lines --lines --parts 4 --store a.store.json --out out --force -- cat",
    );
    assert_eq!(directory.read("out/result"), directory.read("a/lines"));
    assert_eq!(
        directory.get_status()["agents"].as_array().unwrap().len(),
        1
    );
}

#[test]
fn store_runs_programs_only_with_allow_programs() {
    let directory = TestDirectory::new();
    directory.write("a/lines", format_index_lines(100));
    let _store = directory.spawn_store("a", "--local 1 --allow-programs");
    directory.run_corral(
        "run --input a:lines --lines --parts 4 --store a.store.json --local 0 --out out -- cat",
    );
    assert_eq!(directory.read("out/result"), directory.read("a/lines"));
    assert_eq!(directory.get_status()["agents"][0]["site"], "a");

    // A coordinator never sends a program to a store that disallows them, so the store's own check is
    // tested by calling its loaders directly.
    let settings =
        serde_json::from_value::<JobSettings>(directory.read_json("out/run.json")["job"].clone())
            .unwrap();
    let run_directory = RunDirectory::new(&directory.path("out"));
    let options = ExecutionOptions {
        stores: vec![directory.path("a.store.json")],
        ..ExecutionOptions::default()
    };
    let pipeline = settings
        .create_pipeline(
            &run_directory,
            &StartMode::Resume,
            &Planner::new(&options, None, false).unwrap(),
        )
        .unwrap();
    let get_load_error = |load: KernelFactoryLoader| {
        load(
            &pipeline.build_plan().unwrap().job_spec,
            &directory.path("tmp"),
        )
        .err()
        .unwrap()
        .to_string()
    };
    assert_eq!(
        [
            load_copy_kernel_factory as KernelFactoryLoader,
            load_kernel_factory_except_programs
        ]
        .map(get_load_error),
        [
            "this store does not compute, so it cannot run a \"run\" job",
            "this store runs no programs: it was started without --allow-programs"
        ]
    );
}

#[test]
fn copies_go_to_from_and_between_stores() {
    let directory = TestDirectory::new();
    let bytes = TestRecording::random(60, 100_000).encode_int16_npy();
    directory.write("in.npy", &bytes);
    let _stores = ["a", "b"].map(|site| directory.spawn_store(site, "--writable"));
    let size_bytes = bytes.len() as u64;
    directory.run_corral(&format!("copy in.npy a:new/one --stripes 2 {BOTH_STORES}"));
    assert_stripes(
        &directory,
        &["a/new/one.0", "a/new/one.1"],
        1,
        32 << 10,
        &bytes,
    );

    directory
        .run_corral(&format!("copy a:new/one b:two --dry-run {BOTH_STORES}"))
        .assert_output_contains("[site a]")
        .assert_output_contains("[site b]");
    directory
        .run_corral(&format!("copy a:new/one b:two {BOTH_STORES} --out out"))
        .assert_output_contains("no data passes");
    assert!(
        directory.read("b/two") == bytes && directory.count_link_bytes("a", "b") > size_bytes / 4
    );
    assert!(
        directory.count_link_bytes("a", "(coordinator)")
            + directory.count_link_bytes("(coordinator)", "b")
            < size_bytes / 100
    );

    directory.run_corral(&format!(
        "copy b:two a:both --stripes 2 --stripe-dir a:x --stripe-dir b:y {BOTH_STORES} --no-placement --out out"
    ))
    .assert_output_contains("relays");
    assert_stripes(
        &directory,
        &["a/x/both.0", "b/y/both.1"],
        1,
        32 << 10,
        &bytes,
    );
    assert!(directory.count_link_bytes("b", "(coordinator)") > size_bytes / 4);

    directory.run_corral("correlate in.npy --window 9000 --out expected");
    directory.run_on_streaming_agents(
        "correlate",
        &format!("a:both --window 9000 {BOTH_STORES} --force"),
        1,
    );
    directory.assert_same_results("out", "expected");
    directory.run_on_streaming_agents(
        "copy",
        &format!("a:both b:relayed {BOTH_STORES} --no-placement --force"),
        1,
    );
    directory.run_corral(&format!("copy a:both back {BOTH_STORES}"));
    assert!(directory.read("back") == bytes && directory.read("b/relayed") == bytes);
}

#[test]
fn copy_survives_either_store_being_killed() {
    let directory = TestDirectory::new();
    let bytes = generate_random_bytes(150 << 20);
    directory.write("a/in", &bytes);
    let mut stores = ["a", "b"].map(|site| directory.spawn_store(site, "--writable"));
    for (store_index, site) in ["a", "b"].into_iter().enumerate() {
        _ = std::fs::remove_dir_all(directory.path("out"));
        let run = directory.spawn_corral(&format!("copy a:in b:{site} {BOTH_STORES} --out out"));
        wait_for_commits(&directory);
        stores[store_index].send_signal(rustix::process::Signal::KILL);
        wait_until("the coordinator detects the lost store", || {
            run.read_stderr().contains("lost the store")
        });
        stores[store_index] = directory.spawn_store(site, "--writable");
        run.expect_exit(0);
        assert!(
            directory.read(&format!("b/{site}")) == bytes
                && list_staged_files(&directory, "b").is_empty()
        );
    }
}

#[test]
fn store_confines_paths_to_its_root_and_is_read_only_by_default() {
    let directory = TestDirectory::new();
    directory.write(
        "secret/in.npy",
        TestRecording::random(3, 500).encode_int16_npy(),
    );
    directory.write("a/file", "data");
    directory.write("a/manifest", r#"{"corral_stripes": 1, "bytes": 3128, "block": 1, "unit": 1, "stripes": [{"file": "../secret/in.npy"}]}"#);
    for (link, target) in [
        ("a/link", "secret/in.npy"),
        ("a/directory", "secret"),
        ("a/dangling", "secret/new"),
    ] {
        symlink(directory.path(target), directory.path(link)).unwrap();
    }
    let _stores = [
        directory.spawn_store("a", "--writable --access a/access.json"),
        directory.spawn_store("b", ""),
    ];
    let stores = "--store a/access.json --store b.store.json";
    for path in [
        "../secret/in.npy",
        "link",
        "directory/in.npy",
        "directory",
        "manifest",
        "access.json",
        "access.json.key",
        "none/../../secret/in.npy",
    ] {
        directory.assert_fails(&format!("info a:{path} {stores}"), 2, "leads outside");
        directory.assert_fails(
            &format!("copy a:{path} stolen {stores}"),
            2,
            "leads outside",
        );
    }
    for path in ["../new", "directory/new", "dangling", "none/../../new"] {
        directory.assert_fails(
            &format!("copy a:file a:{path} {stores}"),
            2,
            "leads outside",
        );
    }
    directory.assert_fails(
        &format!(
            "info a:{} {stores}",
            quote_path(&directory.path("secret/in.npy"))
        ),
        1,
        "No such file",
    );
    directory.write(
        "a/absolute",
        directory
            .read_text("a/manifest")
            .replace("..", directory.path("").to_str().unwrap()),
    );
    directory.assert_fails(
        &format!("copy a:absolute stolen {stores}"),
        1,
        "leads outside",
    );
    directory.write("a/other.store.json", "{}");
    directory.assert_fails(
        &format!("copy a:other.store.json stolen {stores}"),
        2,
        "leads outside",
    );
    directory.assert_fails(&format!("copy a:file b:new {stores}"), 2, "read-only");
    for name in ["new", "secret/new", "stolen", "b/new"] {
        assert!(!directory.contains(name), "{name} was created");
    }
}

#[test]
fn unreachable_or_mismatched_store_is_reported() {
    let directory = TestDirectory::new();
    let store = directory.spawn_store("a", "");
    let mut wrong_access = directory.read_json("a.store.json");
    wrong_access["token"] = "0".into();
    directory.write("wrong.json", wrong_access.to_string());
    directory.assert_fails("info a:in.npy --store wrong.json", 1, "the token is wrong");
    directory.assert_fails("info a:in.npy --store a.store.json", 1, "a:/in.npy");
    drop(store);
    directory.assert_fails(
        "copy a:in.npy here --store a.store.json",
        1,
        "cannot reach the store a",
    );
    directory.assert_fails("info a:in.npy", 2, "--store");
    directory.assert_fails(
        "store a --site a --access wait-for",
        2,
        "is not a store's access file",
    );
}

#[tokio::test]
async fn agent_reads_only_leased_rows_from_store() {
    let directory = TestDirectory::new();
    directory.write(
        "a/in.npy",
        TestRecording::random(3, 5000).encode_int16_npy(),
    );
    let _store = directory.spawn_store("a", "");
    let run = directory.spawn_corral(&format!(
        "correlate a:in.npy --window 500 --store a.store.json --out out {REMOTE_ONLY}"
    ));
    let mut agent = RawClient::connect(&read_access(&directory)).await;
    let Ok(coordinator_message::Kind::Registered(response)) = agent
        .register(RegisterRequest {
            reachable_sites: vec!["a".into()],
            ..build_register_request()
        })
        .await
    else {
        panic!("the registration was rejected")
    };
    assert!(
        !response.io_manifest.contains(
            directory.read_json("a.store.json")["token"]
                .as_str()
                .unwrap()
        )
    );
    let endpoint = serde_json::from_str::<IoManifest>(&response.io_manifest)
        .unwrap()
        .stores
        .remove(0);
    let store: Access = endpoint.store.access;
    let connection = connect("the store", &store, Some(AgentId(endpoint.session_id)))
        .await
        .unwrap();
    let grant = agent.receive_lease().await.grants.remove(0);
    let granted_range = grant.range.unwrap();
    let mut client = connection.data_client();
    let mut read_rows = async |range, grant| {
        client
            .read_rows(ReadRequest {
                range: Some(range),
                grant,
                ..ReadRequest::default()
            })
            .await
            .map(drop)
            .map_err(|status| status.code())
    };
    assert_eq!(read_rows(granted_range, Some(grant.clone())).await, Ok(()));
    let larger_range = RowRange {
        end: granted_range.end + 1,
        ..granted_range
    };
    for grant in [
        None,
        Some(grant.clone()),
        Some(AccessGrant {
            range: Some(larger_range),
            ..grant.clone()
        }),
    ] {
        assert_eq!(
            read_rows(larger_range, grant).await,
            Err(Code::PermissionDenied)
        );
    }
    assert_eq!(
        connection
            .store_control_client()
            .query(corral_proto::Payload::default())
            .await
            .unwrap_err()
            .code(),
        Code::Unauthenticated
    );

    drop(agent);
    let _agent = directory.spawn_agent("--reach a");
    tokio::task::spawn_blocking(|| run.expect_exit(0))
        .await
        .unwrap();
    assert!(directory.count_link_bytes("a", "(agents)") > 10_000);
    for _ in 0..500 {
        if read_rows(granted_range, Some(grant.clone())).await.is_err() {
            return;
        }
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
    panic!("timed out after 10s waiting until the finished run's access grant is revoked");
}
