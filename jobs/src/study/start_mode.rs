//! Decides what a study's command keeps of the previous command in its directory.

use std::collections::HashMap;

use anyhow::Result;
use corral_coordinator::{
    Manifest, Plan, Renumbering, Run, RunDirectory, RunState, StartMode, UnverifiedInputPolicy,
};

use super::history::read_study_manifest;
use super::layout::StudyLayout;
use super::member::Member;
use super::membership::replace_help;
use super::overwrite::ExistingStudy;
use super::settings::TEMPLATE_KEY;

/// A command with the study's template keeps the subdirectories of all other recordings, even with
/// `--force`, and the committed partitions of every member that need not restart.
pub fn select_start_mode(
    requested: StartMode,
    directory: &RunDirectory,
    plan: &Plan,
    members: &[Member],
) -> Result<StartMode> {
    let Some(previous) = read_study_manifest(directory, &plan.settings[TEMPLATE_KEY]) else {
        if requested == StartMode::Resume {
            check_no_other_study(directory, plan)?;
        }
        return Ok(requested);
    };
    if matches!(requested, StartMode::Rerun(_)) {
        return Ok(requested);
    }
    if previous.status.state == RunState::Done {
        return Ok(StartMode::KeepOtherResults);
    }
    let is_same_run = previous.job == plan.settings
        && previous.metadata == plan.metadata
        && !members.iter().any(|member| member.details.must_restart);
    if is_same_run {
        return Ok(StartMode::Resume);
    }
    Ok(renumber_members(&previous, members, &requested))
}

/// Fails if `directory` holds a study with other settings, and says what `--force` would delete.
fn check_no_other_study(directory: &RunDirectory, plan: &Plan) -> Result<()> {
    if let Some(study) = ExistingStudy::find(directory)
        && let Err(error) = Run::is_finished(
            &directory.read_manifest()?,
            plan,
            directory,
            UnverifiedInputPolicy::Reject,
        )
    {
        let results = study.describe_results();
        let help = format!("choose another --out, or add --force to delete {results}");
        return Err(replace_help(&error, &help));
    }
    Ok(())
}

/// Maps the partitions of the unfinished run `previous` to those of `members`.
fn renumber_members(previous: &Manifest, members: &[Member], requested: &StartMode) -> StartMode {
    let layout =
        StudyLayout::read(previous).or_else(|| StudyLayout::reconstruct(previous, members));
    let Some(layout) = layout else {
        tracing::warn!(
            "an earlier version of corral began the unfinished command, so its \
             partitions will be computed again"
        );
        return StartMode::KeepOtherResults;
    };
    let layouts: HashMap<_, _> = layout
        .members
        .iter()
        .map(|member| (&member.name, member))
        .collect();
    let mut moves = Vec::new();
    for member in members {
        let Some(layout) = layouts.get(&member.directory_name) else {
            continue;
        };
        match layout.map_partitions(member) {
            Some(member_moves) if !member.details.must_restart => moves.extend(member_moves),
            _ if *requested == StartMode::Overwrite => {}
            _ => tracing::warn!(
                "the input or the partitions of {} have changed, so it will be computed again",
                member.directory_name
            ),
        }
    }
    if moves.is_empty() {
        return StartMode::KeepOtherResults;
    }
    StartMode::Renumber(Renumbering {
        previous_hash: previous.hash_numbering(),
        moves,
    })
}
