//! What Slurm's clients print, and what a submitter makes of it.

use std::collections::HashMap;

use crate::config::slurm::SlurmJob;

/// For `sinfo --Node`.
pub const NODE_FORMAT: &str = "%N|%t|%P|%f|%G";
/// For `squeue --array`. The reason comes last, since it is free text.
pub const JOB_FORMAT: &str = "%i|%T|%N|%r";

#[derive(Debug, PartialEq, Eq)]
pub struct Node {
    pub name: String,
    /// Whether it takes jobs, now or once it is free.
    pub is_up: bool,
}

/// The nodes that `job` seems to fit. Slurm has the last word, so whatever is not understood fits.
pub fn fitting_nodes(sinfo: &str, job: &SlurmJob) -> Vec<Node> {
    let mut nodes: Vec<Node> = Vec::new();
    for line in sinfo.lines() {
        let [name, state, partition, features, gres] = line.trim().split('|').collect::<Vec<_>>()[..] else {
            continue;
        };
        let in_partition = match &job.partition {
            Some(wanted) => wanted.split(',').any(|wanted| wanted == partition.trim_end_matches('*')),
            None => partition.ends_with('*') || !sinfo.contains("*|"),
        };
        let fits = in_partition
            && job.constraint.as_ref().is_none_or(|constraint| has_features(features, constraint))
            && job.gres.iter().flat_map(|wanted| wanted.split(',')).all(|wanted| has_resource(gres, wanted));
        if fits && nodes.iter().all(|node| node.name != name) {
            let is_up = !state.ends_with('*')
                && !["down", "drain", "drng", "fail", "inval", "maint", "futr"]
                    .iter()
                    .any(|s| state.starts_with(s));
            nodes.push(Node { name: name.to_owned(), is_up });
        }
    }
    nodes
}

fn has_features(features: &str, constraint: &str) -> bool {
    let has = |wanted: &str| features.split(',').any(|feature| feature == wanted);
    let is_simple = !(constraint.contains(['[', '(', '*'])
        || constraint.contains('|') && constraint.contains(['&', ',']));
    !is_simple || constraint.split('|').any(|all| all.split(['&', ',']).all(has))
}

/// `wanted` is `NAME[:TYPE][:COUNT]`.
fn has_resource(gres: &str, wanted: &str) -> bool {
    let words = || wanted.split(':').filter(|word| !word.starts_with(|c: char| c.is_ascii_digit()));
    gres.split(',').any(|offer| words().all(|word| offer.split([':', '(']).any(|offered| offered == word)))
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JobState {
    Pending,
    /// Pending for a reason that waiting does not fix.
    Stuck(String),
    /// On this node.
    Running(String),
}

const HOPELESS: [&str; 12] = [
    "ReqNodeNotAvail",
    "Nodes required for job are DOWN",
    "NodeDown",
    "BadConstraints",
    "PartitionDown",
    "PartitionInactive",
    "PartitionConfig",
    "PartitionNodeLimit",
    "PartitionTimeLimit",
    "Invalid",
    "launch failed",
    "JobHeld",
];

/// The jobs that have not ended, by id.
pub fn live_jobs(squeue: &str) -> HashMap<String, JobState> {
    let job = |line: &str| {
        let [id, state, node, reason] = line.trim().splitn(4, '|').collect::<Vec<_>>()[..] else {
            return None;
        };
        let is_hopeless = HOPELESS.iter().any(|start| reason.starts_with(start)) || reason.contains("PerJob");
        let state = match state {
            "PENDING" if is_hopeless => JobState::Stuck(reason.to_owned()),
            "PENDING" => JobState::Pending,
            _ => JobState::Running(node.to_owned()),
        };
        Some((id.to_owned(), state))
    };
    squeue.lines().filter_map(job).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SINFO: &str = "n1|idle|ci*|cpu,cuda|gpu:cuda:2(S:0)\nn2|drain|ci*|cpu,rocm|gpu:rocm:2\n\
        n3|mix|ci*|cpu|(null)\nn3|mix|big|cpu|(null)\nn4|idle*|big|cpu|(null)\n";

    fn fitting(partition: Option<&str>, constraint: Option<&str>, gres: Option<&str>) -> String {
        let own = |text: Option<&str>| text.map(str::to_owned);
        let job = SlurmJob {
            partition: own(partition),
            constraint: own(constraint),
            gres: own(gres),
            ..SlurmJob::default()
        };
        let names =
            fitting_nodes(SINFO, &job).into_iter().map(|node| node.name + if node.is_up { "" } else { "-" });
        names.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn nodes_fit_by_partition_features_and_resources() {
        assert_eq!(fitting(None, None, None), "n1 n2- n3");
        assert_eq!(fitting(Some("big"), None, None), "n3 n4-");
        assert_eq!(fitting(None, Some("cuda|rocm"), None), "n1 n2-");
        assert_eq!(fitting(None, Some("cpu&rocm"), None), "n2-");
        assert_eq!(fitting(None, Some("[a*2&b]"), Some("gpu:1")), "n1 n2-");
        assert_eq!(fitting(None, None, Some("gpu:cuda:1")), "n1");
    }

    #[test]
    fn a_busy_cluster_is_waited_for_and_a_drained_one_is_not() {
        let jobs = live_jobs(
            "7_1|RUNNING|n1|None\n7_2|PENDING||Resources\n7_3|PENDING||ReqNodeNotAvail, a|b\nnoise",
        );
        assert_eq!(jobs.len(), 3);
        assert_eq!((&jobs["7_1"], &jobs["7_2"]), (&JobState::Running("n1".into()), &JobState::Pending));
        assert_eq!(jobs["7_3"], JobState::Stuck("ReqNodeNotAvail, a|b".into()));
    }
}
