package launch

import (
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
)

// Threshold is an eviction threshold: a quantity, or a fraction of the capacity.
type Threshold struct {
	Setting
	quantity, fraction float64
}

// ParseThreshold returns false for a value that a kubelet rejects. A disabled threshold is zero.
func ParseThreshold(s Setting) (Threshold, bool) {
	t := Threshold{Setting: s}
	if s.Value == "0%" || s.Value == "100%" {
		return t, true
	}
	if number, isPercent := strings.CutSuffix(s.Value, "%"); isPercent {
		percent, err := strconv.ParseFloat(number, 64)
		t.fraction = percent / 100
		return t, err == nil && percent >= 0 && percent <= 100
	}
	q, err := resource.ParseQuantity(s.Value)
	t.quantity = q.AsApproximateFloat64()
	return t, err == nil && q.Sign() > 0
}

// Of returns the threshold as an absolute amount, for a resource with the given capacity.
func (t Threshold) Of(capacity int64) float64 { return t.quantity + t.fraction*float64(capacity) }

func (t Threshold) String() string { return t.Key + "<" + t.Value }

// Source: pkg/kubelet/eviction/defaults_linux.go in Kubernetes.
var defaultEvictionHard = []Setting{
	{Key: "memory.available", Value: "100Mi"}, {Key: "nodefs.available", Value: "10%"}, {Key: "nodefs.inodesFree", Value: "5%"},
	{Key: "imagefs.available", Value: "15%"}, {Key: "imagefs.inodesFree", Value: "5%"},
}

// EvictionThresholds returns the hard and soft thresholds, with the kubelet's defaults where those apply.
func (l Launch) EvictionThresholds() []Threshold {
	hard := l.Map("eviction-hard", "<", "evictionHard")
	if l.hasDefaultEviction() {
		for _, fallback := range defaultEvictionHard {
			if !slices.ContainsFunc(hard, func(s Setting) bool { return s.Key == fallback.Key }) {
				hard = append(hard, fallback)
			}
		}
	}
	var all []Threshold
	for _, s := range append(hard, l.Map("eviction-soft", "<", "evictionSoft")...) {
		if t, ok := ParseThreshold(s); ok && t.quantity+t.fraction > 0 {
			all = append(all, t)
		}
	}
	return all
}

// hasDefaultEviction follows the kubelet: the flag or the main file replaces all defaults, and a drop-in is merged into them.
func (l Launch) hasDefaultEviction() bool {
	if _, given := l.Flag("eviction-hard"); given {
		return false
	}
	if len(l.Configs) == 0 || l.Configs[0].DropIn || l.Get("", "mergeDefaultEvictionSettings").Bool(false) {
		return true
	}
	f, set := l.Configs[0].Field("evictionHard")
	return !set || f.null()
}
