package version

import "slices"

// LongestRoute keeps a mistyped version from becoming hundreds of steps.
const LongestRoute = 20

// TooFar reports whether a target is in another major version than a server, or more than LongestRoute ahead of it.
func TooFar(server, target Minor) bool {
	return server.Major != target.Major || target.Minor > server.Minor+LongestRoute
}

// Leg is one move on a route.
type Leg struct {
	To Minor
	// Kubelets are the versions of the kubelets that move. It is nil if the control plane does.
	Kubelets []Minor
}

// Lags reports whether a kubelet, or a kube-proxy, would be too old for an API server.
func Lags(component, server Minor) bool {
	return component.Major != server.Major || server.Minor-component.Minor > Limit(component)
}

// Route returns the legs from a cluster's newest API server to a target that is not older, within the version skew policy. The first
// leg brings any other API server to that version. The control plane then takes each minor version in turn. A kubelet moves as
// late and as far as it can, so no route drains it less often. The last leg moves all kubelets to the target.
func Route(server Minor, kubelets []Minor, target Minor) []Leg {
	legs, kubelets := []Leg{{To: server}}, slices.Compact(slices.SortedFunc(slices.Values(kubelets), Minor.Compare))
	for ; server.Major == target.Major && server.Before(target); server = server.Next() {
		stays := slices.IndexFunc(append(kubelets, server), func(k Minor) bool { return !Lags(k, server.Next()) })
		if stays > 0 {
			legs = append(legs, Leg{server, slices.Clone(kubelets[:stays])})
			kubelets = slices.Compact(slices.SortedFunc(slices.Values(append(kubelets[stays:], server)), Minor.Compare))
		}
		legs = append(legs, Leg{To: server.Next()})
	}
	return append(legs, Leg{target, append([]Minor{}, kubelets...)})
}
