package engine

import (
	"context"
	"errors"
	"fmt"

	"kubelet-switch/switcher/internal/record/state"
)

// Lock takes the node's lock. A hook holds it across several switches, so a nested call does nothing.
func (e *Engine) Lock(ctx context.Context, j Job, wait bool) (unlock func(), err error) {
	if e.locked {
		return func() {}, nil
	}
	release, err := e.Store.Lock(ctx, j.String(), wait)
	if err != nil {
		return nil, err
	}
	e.locked = true
	return func() {
		e.locked, e.state = false, nil
		release()
	}, nil
}

// Recover loads the state and finishes an interrupted switch, once each time the lock is taken. Cancelling ctx affects
// only the switch with this id.
func (e *Engine) Recover(ctx context.Context, id string) (*state.State, error) {
	if e.state != nil {
		return e.state, nil
	}
	st, err := e.Load()
	if err != nil {
		return nil, err
	}
	if r := st.Current; r != nil {
		if r.Restart && e.Systemd.Present() != nil {
			return nil, fmt.Errorf("a switch to %s was interrupted, and can be finished only on the running system", r.To)
		}
		if r.ID != id {
			ctx = context.WithoutCancel(ctx)
		}
		e.Progress("resuming the switch to " + r.To.String())
		if err := e.advance(ctx, st, true); err != nil {
			return nil, err
		}
		e.CleanUp(ctx, st)
	}
	e.state = st
	return st, nil
}

// Load loads the state, and sets a damaged one aside. The caller holds the lock.
func (e *Engine) Load() (*state.State, error) {
	st, err := e.Store.Load()
	if !errors.Is(err, state.ErrDamaged) {
		return st, err
	}
	kept, asideErr := e.Store.SetAside()
	e.Progress(fmt.Sprintf("%v; it is kept as %s", err, kept))
	return st, asideErr
}
