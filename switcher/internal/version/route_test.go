package version

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

// fewestDrains searches every route on which a kubelet stays within the policy, up to the target.
func fewestDrains(kubelet, server, target int) int {
	if server == target {
		return map[bool]int{false: 1}[kubelet == target]
	}
	fewest := math.MaxInt / 2
	for to := kubelet; to <= server; to++ {
		if fit, _ := Judge(V1(to), []Server{{Minor: V1(server)}, {Minor: V1(server + 1)}}); fit == OK {
			fewest = min(fewest, map[bool]int{false: 1}[to == kubelet]+fewestDrains(to, server+1, target))
		}
	}
	return fewest
}

func TestRouteKeepsTheSkewWithTheFewestDrains(t *testing.T) {
	random := rand.New(rand.NewPCG(37, 1))
	for range 3000 {
		newest := 20 + random.IntN(14)
		oldest, target := newest-random.IntN(2), newest+random.IntN(8)
		var kubelets []Minor
		for len(kubelets) < 6 {
			k := V1(oldest - random.IntN(4))
			if fit, _ := Judge(k, []Server{{Minor: V1(newest)}}); fit == OK {
				kubelets = append(kubelets, k)
			}
		}
		start, drains, proxy := slices.Clone(kubelets), make([]int, len(kubelets)), oldest
		legs := Route(V1(newest), kubelets, V1(target))
		fail := func(why string) {
			t.Fatalf("%s: servers %d and %d, kubelets %v, target %d: %v", why, oldest, newest, start, target, legs)
		}
		// The policy, as https://kubernetes.io/releases/version-skew-policy/ has it.
		check := func() {
			width := func(minor int) int { return map[bool]int{true: 2, false: 3}[minor < 25] }
			for _, k := range kubelets {
				if newest-oldest > 1 || k.Minor > oldest || newest-k.Minor > width(k.Minor) ||
					proxy > oldest || newest-proxy > width(proxy) || max(proxy-k.Minor, k.Minor-proxy) > width(proxy) {
					fail("outside the skew")
				}
			}
		}
		for _, leg := range legs {
			if leg.Kubelets == nil {
				newest = leg.To.Minor // the first API server
				check()
				oldest = newest // the last
				check()
				proxy = newest // which kubeadm upgrades after that
			}
			for i, k := range kubelets {
				if slices.Contains(leg.Kubelets, k) && k != leg.To {
					kubelets[i], drains[i] = leg.To, drains[i]+1
				}
				check()
			}
		}
		for i, k := range start {
			if kubelets[i] != V1(target) || oldest != target || drains[i] != fewestDrains(k.Minor, legs[0].To.Minor, target) {
				fail(fmt.Sprint("kubelet ", k, " ends at ", kubelets[i], " after ", drains[i], " drains"))
			}
		}
	}
}
