package plan

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/launch"
)

// A rehearsed kubelet sees neither the real disks nor the pods' usage, so its eviction manager can't be asked.

// pressureOf has the Node condition for each eviction signal, by the part of its name before the dot.
var pressureOf = map[string]string{"memory": "MemoryPressure", "nodefs": "DiskPressure", "imagefs": "DiskPressure", "pid": "PIDPressure"}

// addEviction compares the target's eviction thresholds and reservations with what the node uses now.
func (d *draft) addEviction() {
	n := d.node
	if !n.Joined || n.Host == nil || d.rules.Acts && !d.Changed {
		return
	}
	thresholds := d.target.Launch.EvictionThresholds()
	for _, t := range thresholds {
		signal := n.Signals[t.Key]
		if signal.Capacity > 0 && float64(signal.Free) < t.Of(signal.Capacity) {
			resource, _, _ := strings.Cut(t.Key, ".")
			d.addMet(t.Source, pressureOf[resource], fmt.Sprintf("its eviction threshold %s is already met, with %s left", t, amountOf(t.Key, signal.Free)), "lower the threshold, or free that resource")
			return
		}
	}
	if !d.rules.Drain || !d.Restart {
		d.addPodsMemory(thresholds)
	}
}

// addPodsMemory checks the limit on all pods, which is the node's memory less the reservations. The kubelet evicts when
// the pods come within a memory.available threshold of that limit.
func (d *draft) addPodsMemory(thresholds []launch.Threshold) {
	n, l := d.node, d.target.Launch
	enforced := l.Get("enforce-node-allocatable", "enforceNodeAllocatable").Or("pods")
	if !strings.Contains(enforced, "pods") || !l.Get("cgroups-per-qos", "cgroupsPerQOS").Bool(true) || n.Host.PodsMemory == 0 {
		return
	}
	limit, largest := n.Host.Capacity["memory"], claim{}
	for _, c := range readReservations(n, l).claims {
		if c.resource == "memory" && c.of != "eviction-hard" {
			limit -= int64(c.amount)
			if c.amount > largest.amount {
				largest = c
			}
		}
	}
	allowed := limit
	for _, t := range thresholds {
		if t.Key == "memory.available" {
			allowed = min(allowed, limit-int64(t.Of(limit)))
		}
	}
	// With no memory left at all, the kubelet does not start, which is another finding.
	if allowed > 0 && n.Host.PodsMemory > allowed {
		why := fmt.Sprintf("the pods use %s of memory, and would be allowed %s", amountOf("memory", n.Host.PodsMemory), amountOf("memory", allowed))
		d.addMet(largest.Source, "MemoryPressure", why, "reserve less memory, or move pods away first")
	}
}

func (d *draft) addMet(at finding.Source, condition, why, hint string) {
	n := d.node
	lead := fmt.Sprintf("kubelet %s would set %s and evict pods", d.Target, condition)
	f := finding.Eviction.Error(lead + ", since " + why).Publicly(lead).At(d.target.Result.OnDisk(at)).WithHint(hint)
	if atRisk := d.podsAtRisk(); len(atRisk) > 0 {
		f.Message += "; at risk: " + finding.Names(atRisk)
	}
	edited := n.Edited || n.MayBeEdited || len(d.target.Edits) > 0
	if !edited || n.Cluster.Node != nil && slices.Contains(n.Cluster.Node.Pressure, condition) {
		f.Message += "; the switch is not the cause"
		d.add(f.As(finding.Warning))
		return
	}
	d.evicts = why
	d.addHarm(f)
}

// podsAtRisk are the running pods that the kubelet may evict. It never evicts a static pod.
func (d *draft) podsAtRisk() (pods []string) {
	for _, c := range d.node.Containers {
		if pod := path.Dir(c.Name); !c.Static && !d.drains(pod) && !slices.Contains(pods, pod) {
			pods = append(pods, pod)
		}
	}
	return pods
}

func amountOf(signal string, amount int64) string {
	if strings.HasSuffix(signal, "inodesFree") || signal == "pid.available" {
		return fmt.Sprint(amount)
	}
	return fmt.Sprintf("%dMi", amount>>20)
}
