package rollout

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"kubelet-switch/switcher/internal/sys/apiserver"
)

// mirror is a copy of some objects that a watch keeps up to date, so that a rollout makes no request while it waits.
type mirror[V comparable] struct {
	mu      sync.Mutex
	objects map[string]V
	// current is false while the watch is broken.
	current bool
}

func (m *mirror[V]) get(key string) (value V, found bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	value, found = m.objects[key]
	return value, found
}

func (m *mirror[V]) all() []V {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.AppendSeq(make([]V, 0, len(m.objects)), maps.Values(m.objects))
}

func (m *mirror[V]) isCurrent() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.current
}

// source is a collection, and what a mirror keeps of each object in it.
type source[T any, V comparable] struct {
	*mirror[V]
	collection string
	reduce     func(T) (key string, value V)
	// changed is called after each change.
	changed func()
}

func (s source[T, V]) load(ctx context.Context, c apiserver.Workstation) (resourceVersion string, err error) {
	objects := map[string]V{}
	resourceVersion, err = apiserver.List(ctx, c, s.collection, func(object T) {
		key, value := s.reduce(object)
		objects[key] = value
	})
	if err == nil {
		s.mu.Lock()
		s.objects, s.current = objects, true
		s.mu.Unlock()
		s.changed()
	}
	return resourceVersion, err
}

func (s source[T, V]) apply(object T, deleted bool) {
	key, value := s.reduce(object)
	s.mu.Lock()
	old := s.objects[key]
	s.objects[key] = value
	if deleted {
		delete(s.objects, key)
	}
	s.mu.Unlock()
	if deleted || old != value {
		s.changed()
	}
}

// follow loads the mirror, and then keeps it up to date until ctx ends. If that fails for good, it stops the rollout.
func (s source[T, V]) follow(ctx context.Context, r *Rollout) error {
	var listed string
	load := func() error {
		return r.patiently(ctx, func() (err error) {
			listed, err = s.load(ctx, r.Cluster)
			return err
		})
	}
	if err := load(); err != nil {
		return err
	}
	r.background.Go(func() {
		for ctx.Err() == nil {
			_ = apiserver.Watch(ctx, r.Cluster, s.collection, listed, s.apply) // whatever has ended it, the next list tells more
			s.mu.Lock()
			s.current = false
			s.mu.Unlock()
			pause(ctx, time.Second)
			if err := load(); err != nil {
				r.stop(err)
			}
		}
	})
	return nil
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
