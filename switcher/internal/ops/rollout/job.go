package rollout

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"time"

	"kubelet-switch/switcher/internal/sys/apiserver"
)

// MirrorSecret is the optional Secret, in the namespace of the Jobs, with the address of a mirror and its certificate authority.
const MirrorSecret = "kubelet-switch-mirror"

// mirrorVariables pass the keys of MirrorSecret to the command.
func mirrorVariables() json.RawMessage {
	const variable = `{"name": "KUBELET_SWITCH_%s", "valueFrom": {"secretKeyRef": {"name": "` + MirrorSecret + `", "key": %q, "optional": true}}}`
	return fmt.Appendf(nil, "["+variable+", "+variable+"]", "MIRROR", "url", "MIRROR_CA", "ca.crt")
}

// deadline is how many seconds one attempt at a step may take. It also keeps a node that returns much later from starting.
func (o Options) deadline(k kind) int {
	if k == surveyStep {
		return int((30 * time.Minute).Seconds())
	}
	return int((time.Hour + o.Soak + o.DrainTimeout).Seconds())
}

func (o Options) pullSecrets() []map[string]string {
	if o.ImagePullSecret == "" {
		return nil
	}
	return []map[string]string{{"name": o.ImagePullSecret}}
}

func jobs(namespace string) string { return "/apis/batch/v1/namespaces/" + namespace + "/jobs" }

var ofRollouts = "?labelSelector=" + url.QueryEscape(apiserver.JobLabel)

// job returns the Job of a task. Its pod is bound to the node, so neither a cordon nor a taint keeps it away. It has no priority,
// since the kubelet would evict other pods to make room for a critical one. The rollout decides what is tried again.
func (o Options) job(t *task) []byte {
	labels := encode(map[string]string{apiserver.JobLabel: t.job, stepLabel: string(t.kind)})
	return fmt.Appendf(nil, `{"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": %q, "labels": %s}, "spec": {
		"backoffLimit": 0, "activeDeadlineSeconds": %d, "ttlSecondsAfterFinished": 3600,
		"template": {"metadata": {"labels": %[2]s}, "spec": {
			"nodeName": %[4]q, "tolerations": [{"operator": "Exists"}], "restartPolicy": "Never", "imagePullSecrets": %s,
			"hostPID": true, "hostNetwork": true, "dnsPolicy": "Default", "automountServiceAccountToken": false, "enableServiceLinks": false,
			"volumes": [{"name": "host", "hostPath": {"path": "/", "type": "Directory"}}],
			"containers": [{"name": "kubelet-switch", "image": %s, "args": %s, "env": %s, "securityContext": {"privileged": true},
				"terminationMessagePolicy": "FallbackToLogsOnError", "volumeMounts": [{"name": "host", "mountPath": "/host"}]}]}}}}`,
		t.job, labels, o.deadline(t.kind), t.node, encode(o.pullSecrets()), encode(o.Image), encode(t.args), mirrorVariables())
}

const stepLabel = apiserver.Prefix + "step"

// jobName is new for each attempt, and short enough for a label.
func jobName(k kind, node string) string {
	return string(k) + "-" + strings.ReplaceAll(node[:min(len(node), 35)], ".", "-") + "-" + token()
}

// jobsIn returns a task for each Job that an upgrade has left in a namespace.
func (r *Rollout) jobsIn(ctx context.Context, namespace string) ([]*task, error) {
	return list(ctx, r, jobs(url.PathEscape(namespace))+ofRollouts, func(job struct {
		Metadata struct {
			Name   string
			Labels map[string]string
		}
		Spec struct {
			Template struct {
				Spec struct {
					NodeName   string
					Containers []struct{ Args []string }
				}
			}
		}
	}) *task {
		pod, k := job.Spec.Template.Spec, kind(job.Metadata.Labels[stepLabel])
		if k == surveyStep || len(pod.Containers) == 0 {
			return nil
		}
		return &task{kind: k, node: pod.NodeName, args: pod.Containers[0].Args, job: job.Metadata.Name, attempts: 1, began: time.Now(), adopted: true}
	})
}

// pod is the pod of a Job.
type pod struct {
	job, phase string
	exitCode   int
	// waiting is the reason why its container has not started. message explains that, or its failure.
	waiting, message string
}

func podOf(listed listedPod) (string, pod) {
	p := pod{job: listed.Metadata.Labels[apiserver.JobLabel], phase: listed.Status.Phase, message: listed.Status.Message}
	for _, c := range listed.Status.ContainerStatuses {
		p.exitCode, p.waiting, p.message = c.State.Terminated.ExitCode, c.State.Waiting.Reason, cmp.Or(causeIn(c.State.Terminated.Message), c.State.Waiting.Message, p.message)
	}
	return p.job, p
}

// logTail is how many bytes from the end of a container's log the kubelet puts into its status.
const logTail = 2048

// causeIn returns the end of a Job's log from its first error, without the lines of progress and a line that was cut.
func causeIn(log string) string {
	if first := strings.Index("\n"+log, "\nerror["); first >= 0 {
		log = log[first:]
	} else if _, rest, _ := strings.Cut(log, "\n"); len(log) >= logTail && rest != "" {
		log = rest
	}
	return strings.TrimSpace(regexp.MustCompile(`(?m)^\[ *[\d.]+s\] .*\n?`).ReplaceAllString(log, ""))
}

// hasResult is true if the exit code is that of kubelet-switch, and says what has become of the node.
func (p pod) hasResult() bool {
	return p.phase == "Succeeded" || p.phase == "Failed" && p.exitCode >= exitUsage && p.exitCode <= exitNeedsRepair
}

// lastWarning returns the newest Warning about an object, if the user may read Events.
func (r *Rollout) lastWarning(ctx context.Context, namespace, name string, since time.Time) (message string) {
	selector := url.QueryEscape("type=Warning,involvedObject.name=" + name)
	_, _ = apiserver.List(ctx, r.Cluster, "/api/v1/namespaces/"+namespace+"/events?fieldSelector="+selector, func(e struct {
		Metadata struct{ CreationTimestamp time.Time }
		Message  string
	}) {
		if !e.Metadata.CreationTimestamp.Before(since) {
			message, since = e.Message, e.Metadata.CreationTimestamp
		}
	})
	return message
}
