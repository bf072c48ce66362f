package binaries

import (
	"encoding/json"
	"maps"
	"time"

	"kubelet-switch/switcher/internal/sys/atomicfile"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/vfs"
)

const cacheFormat = 1

// cache holds only successful answers, because a failure may be temporary.
type cache struct {
	Format int `json:"format"`
	// Kubelets is keyed by minor for a package, and by path for any other kubelet.
	Kubelets map[string]cached `json:"kubelets"`
}

type cached struct {
	FileID
	Version string `json:"version"`
	Sum     uint32 `json:"sum,omitempty"`
}

func (k Kubelet) cacheKey() string {
	if k.Source == FromPackage {
		return k.Minor.String()
	}
	return k.Path
}

func readCache(roots paths.Roots) map[string]cached {
	var c cache
	if data, err := roots.Read(paths.Cache); err != nil || json.Unmarshal(data, &c) != nil || c.Format != cacheFormat {
		return nil
	}
	return c.Kubelets
}

// Recall fills in the versions and checksums of the binaries that have not changed since Remember.
func (ks Kubelets) Recall(roots paths.Roots) {
	known := readCache(roots)
	for i, k := range ks {
		if c, ok := known[k.cacheKey()]; ok && k.Problem == "" && c.FileID == k.ID {
			if k.Sum = c.Sum; c.Version != "" {
				k.accept(c.Version, nil)
			}
			if k.Problem == "" {
				ks[i] = k
			}
		}
	}
}

// Remember writes the versions to the cache. It ignores errors: a missing cache only costs time.
func (ks Kubelets) Remember(roots paths.Roots) {
	c := cache{cacheFormat, map[string]cached{}}
	for _, k := range ks {
		// An image may give all its files the time zero. The next image's kubelet can then have the same FileID.
		if (k.Version != "" || k.Sum != 0) && k.Problem+k.Unasked == "" && k.ID.Ctime > int64(time.Second) {
			c.Kubelets[k.cacheKey()] = cached{k.ID, k.Version, k.Sum}
		}
	}
	if maps.Equal(c.Kubelets, readCache(roots)) {
		return
	}
	data, err := json.Marshal(c)
	if path, resolveErr := roots.Resolve(paths.Cache); err == nil && resolveErr == nil {
		_ = vfs.Remove(path) // so that the new file doesn't inherit a damaged cache's mode or owner
		_ = atomicfile.Write(path, data, 0o644)
	}
}
