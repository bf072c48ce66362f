package engine

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"os/user"
	"strconv"
	"strings"
	"time"

	"kubelet-switch/switcher/internal/change/phases"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/host"
)

// Options are what a caller chooses. The zero value works on the running system.
type Options struct {
	// Root is a tree to work on in place of the running system. Nothing is restarted then.
	Root       string
	Kubeconfig string
	// APIVersions are used as the API servers' versions. The servers are then not queried.
	APIVersions []string
	// Ignore lists the finding ids whose errors become warnings. Force ignores every id that can be
	// ignored, except those that can lose data.
	Ignore    []string
	Force     bool
	NoRestart bool
	Drain     bool
	// NoDrain refuses the switch unless its rehearsal shows that each pod keeps running.
	NoDrain bool
	Fix     bool
	// LastGood makes Restart restore the last good configuration.
	LastGood bool
	// Apply lets Upgrade run kubeadm upgrade apply, and KubeadmOnly stops it after kubeadm's step. KeepSettings keeps the
	// local settings that kubeadm would drop. KubeadmConfig is the absolute path of kubeadm's --config.
	Apply, KubeadmOnly, KeepSettings bool
	KubeadmConfig                    string
	// Via are the versions that the control plane takes before the target of Upgrade. kubeadm's step is then for the first of them,
	// and the kubelet's checks are for the target. It goes with KubeadmOnly, or with CheckUpgrade.
	Via []string
	// ID names a request. If it is made again with the same ID, it gets the result of the first, and nothing is repeated.
	ID string
	// Unattended refuses a switch in cases where an operator would only get a warning.
	Unattended bool
	// Timeout bounds each wait: for a kubelet's answer, for the drain, and for progress towards health. Zero means two minutes.
	Timeout time.Duration
	// DrainTimeout replaces Timeout for the drain.
	DrainTimeout time.Duration
	// Soak is how long to keep watching a verified kubelet. A failure in that time still undoes the switch.
	Soak time.Duration
	// Rehearsal is "full" or "config". Empty means full.
	Rehearsal string
	// Add fetches a target that is missing, from Mirror if that is set. SHA256 is a list of the only checksums to accept,
	// such as HEX,kubeadm=HEX. They stand in for signatures.
	Add            bool
	Mirror, SHA256 string
	// MirrorCA is one more certificate authority to trust for downloads: the path of a file, or its content in PEM.
	MirrorCA string `json:"-"`
	// Publish makes Check and CheckUpgrade write their verdict on the Node.
	Publish bool
	// Purge makes Uninstall delete the binary, the store and the state too.
	Purge bool
	// Progress is called for each step.
	Progress func(step string) `json:"-"`
	// Output is called for each line that one of the site's scripts prints.
	Output func(line string) `json:"-"`
	// BeforeSwitch gets the verdict of a switch that has passed its checks, before anything is changed.
	BeforeSwitch func(plan.Verdict) `json:"-"`
	// Log gets a line for each step and decision, with credentials hidden.
	Log io.Writer `json:"-"`
	// Verbose adds the output of the rehearsed kubelets to Log.
	Verbose bool
}

// Rules returns the options that affect a plan.
func Rules(o Options) plan.Rules {
	rules := plan.Rules{NoRestart: o.NoRestart, Drain: o.Drain, Fix: o.Fix, Unattended: o.Unattended, Timeout: cmp.Or(o.Timeout, phases.DefaultTimeout), Soak: o.Soak}
	rules.NoDrain, rules.DrainTimeout = o.NoDrain, o.DrainTimeout
	rules.Rehearsal = cmp.Or(plan.Rehearsal(o.Rehearsal), plan.FullRehearsal)
	for _, id := range o.Ignore {
		rules.Waived, rules.Named = append(rules.Waived, finding.ID(id)), append(rules.Named, finding.ID(id))
	}
	for _, id := range finding.IDs {
		if o.Force && !id.LosesData() {
			rules.Waived = append(rules.Waived, id)
		}
	}
	return rules
}

// Job is a request for a switch.
type Job struct {
	ID, User, Trigger string
	Options           Options
	Goal              plan.Goal
	// Cause says what is wrong with the selected kubelet, if that triggered an automatic switch.
	Cause, PublicCause string `json:",omitempty"`
	// Pod is the UID of the pod that requested the switch, if any.
	Pod string `json:",omitempty"`
	// Programs are the node's paths of what the caller has downloaded for the checks of an upgrade, by name. NoPrograms says why
	// a download failed.
	Programs   map[string]string `json:",omitempty"`
	NoPrograms string            `json:",omitempty"`
	// Findings are about the caller's downloads.
	Findings []finding.Finding `json:",omitempty"`
	// DryRun means that an upgrade is only checked.
	DryRun bool `json:"-"`
	// Choice is set if no operator has asked for the switch, and is theirs from before it. Generation, if set, names its target.
	Choice     *state.Choice `json:",omitempty"`
	Generation string        `json:",omitempty"`
}

// NewJob returns a job with a new id, attributed to the user who runs this process.
func NewJob(o Options, g plan.Goal, trigger string) Job {
	name := strconv.Itoa(os.Getuid())
	if u, err := user.LookupId(name); err == nil {
		name = u.Username
	}
	return Job{ID: cmp.Or(o.ID, strings.ToLower(rand.Text()[:12])), User: cmp.Or(os.Getenv("SUDO_USER"), name), Trigger: trigger, Options: o, Goal: g, Pod: host.OwnPod()}
}

// KubeadmID is the id of kubeadm's step in the history.
func (j Job) KubeadmID() string { return j.ID + "-kubeadm" }

func (j Job) String() string {
	return fmt.Sprintf("%s by %s, process %d, since %s", strings.TrimSpace(j.Trigger+" "+j.Goal.Version), j.User, os.Getpid(), time.Now().Format(time.TimeOnly))
}
