package state

import "encoding/json"

// Stored returns the phase as state.json and status name it. Format 1 has no phase for Restoring, so that is stored as
// Undoing with LastGoodChanges set.
func (p Phase) Stored() Phase {
	if p == Restoring {
		return Undoing
	}
	return p
}

// recordFields is Record without its JSON methods.
type recordFields Record

// storedRecord is a Record in format 1, which has a flag for each Fault.
type storedRecord struct {
	recordFields
	Blameless bool `json:"blameless,omitempty"`
	Aborted   bool `json:"aborted,omitempty"`
	Denied    bool `json:"denied,omitempty"`
}

func (r Record) MarshalJSON() ([]byte, error) {
	r.Phase = r.Phase.Stored()
	return json.Marshal(storedRecord{recordFields(r), r.Fault&OutsideFault != 0, r.Fault&DiskFault != 0, r.Fault&deniedBit != 0})
}

func (r *Record) UnmarshalJSON(data []byte) error {
	var stored storedRecord
	if err := json.Unmarshal(data, &stored); err != nil {
		return err
	}
	*r = Record(stored.recordFields)
	for bit, set := range map[Fault]bool{OutsideFault: stored.Blameless, DiskFault: stored.Aborted, deniedBit: stored.Denied} {
		if set {
			r.Fault |= bit
		}
	}
	if r.Phase == Undoing && r.LastGoodChanges != nil {
		r.Phase = Restoring
	}
	return nil
}
