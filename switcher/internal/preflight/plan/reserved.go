package plan

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/preflight/facts"
)

var (
	reservable = []string{"cpu", "memory", "ephemeral-storage", "pid"}
	signals    = []string{
		"memory.available", "allocatableMemory.available", "pid.available", "nodefs.available", "nodefs.inodesFree",
		"imagefs.available", "imagefs.inodesFree", "containerfs.available", "containerfs.inodesFree",
	}
	// signalResource maps a hard eviction signal to the resource whose allocatable it reduces.
	signalResource = map[string]string{"memory.available": "memory", "nodefs.available": "ephemeral-storage"}
)

// claim is one setting's share of a resource.
type claim struct {
	launch.Setting
	of       string // the setting's name
	resource string
	amount   float64
}

// reservations collects the settings' claims, and a finding for each invalid setting.
type reservations struct {
	capacity map[string]int64
	claims   []claim
	found    []finding.Finding
}

func reserved(n facts.Node, l launch.Launch) []finding.Finding { return readReservations(n, l).found }

func readReservations(n facts.Node, l launch.Launch) reservations {
	var r reservations
	if n.Host != nil {
		r.capacity = n.Host.Capacity
	}
	for _, kind := range []string{"kube", "system"} {
		for _, s := range l.Map(kind+"-reserved", "=", kind+"Reserved") {
			// reservedSystemCPUs overrides any reservation of cpu.
			if s.Key != "cpu" || l.Get("reserved-cpus", "reservedSystemCPUs").Value == "" {
				r.reservation(kind+"-reserved", s)
			}
		}
	}
	for _, s := range l.Map("eviction-hard", "<", "evictionHard") {
		if amount, ok := r.threshold("eviction-hard", s); ok {
			r.claims = append(r.claims, claim{s, "eviction-hard", signalResource[s.Key], amount})
		}
	}
	grace := l.Map("eviction-soft-grace-period", "=", "evictionSoftGracePeriod")
	for _, s := range l.Map("eviction-soft", "<", "evictionSoft") {
		if _, ok := r.threshold("eviction-soft", s); ok && !slices.ContainsFunc(grace, func(g launch.Setting) bool { return g.Key == s.Key }) {
			r.reject(s, "eviction-soft has no grace period for "+s.Key, "add it to evictionSoftGracePeriod")
		}
	}
	r.fit()
	for _, s := range l.ReservedCgroups() {
		if n.Host != nil && !n.Host.Cgroups[s.Value] {
			r.reject(s, "a reservation is enforced on the cgroup "+s.Value+", which does not exist", "make it (a systemd slice, say), or take it out of enforceNodeAllocatable")
		}
	}
	return r
}

func (r *reservations) reject(s launch.Setting, message, hint string) {
	r.found = append(r.found, finding.Reserved.Error(message).At(s.Source).WithHint(hint))
}

func (r *reservations) reservation(of string, s launch.Setting) {
	q, err := resource.ParseQuantity(s.Value)
	switch {
	case !slices.Contains(reservable, s.Key):
		r.reject(s, fmt.Sprintf("%s can't reserve %q", of, s.Key), "use one of "+strings.Join(reservable, ", "))
	case err != nil || q.Sign() < 0:
		r.reject(s, fmt.Sprintf("%s has %q for %s, which is not a quantity of zero or more", of, s.Value, s.Key), "write it like 100m or 500Mi")
	default:
		r.claims = append(r.claims, claim{s, of, s.Key, q.AsApproximateFloat64()})
	}
}

// threshold returns false for a threshold that is invalid or disabled.
func (r *reservations) threshold(of string, s launch.Setting) (amount float64, ok bool) {
	if !slices.Contains(signals, s.Key) {
		r.reject(s, fmt.Sprintf("%s has the unknown signal %q", of, s.Key), "use one of "+strings.Join(signals, ", "))
		return 0, false
	}
	t, ok := launch.ParseThreshold(s)
	if !ok {
		r.reject(s, fmt.Sprintf("%s has %q for %s, which is not a positive quantity or a percentage", of, s.Value, s.Key), "write it like 500Mi or 10%")
	}
	return t.Of(r.capacity[signalResource[s.Key]]), ok && t.Of(1) > 0
}

// fit reports each resource whose claims exceed the node's capacity, at the setting with the largest claim.
func (r *reservations) fit() {
	for _, name := range reservable {
		var (
			sum     float64
			largest claim
			parts   []string
		)
		for _, c := range r.claims {
			if c.resource == name {
				sum, parts = sum+c.amount, append(parts, c.of+" "+c.Value)
				if c.amount > largest.amount {
					largest = c
				}
			}
		}
		if capacity := r.capacity[name]; capacity > 0 && sum > float64(capacity) {
			has := strconv.FormatInt(capacity, 10)
			if name == "memory" || name == "ephemeral-storage" {
				has = fmt.Sprintf("%dMi", capacity>>20)
			}
			r.reject(largest.Setting, fmt.Sprintf("more %s is reserved (%s) than the node's %s", name, strings.Join(parts, ", "), has), "reserve less")
		}
	}
}
