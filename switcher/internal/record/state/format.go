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
	return json.Marshal(storedRecord{recordFields(r), r.Fault == OutsideFault, r.Fault.CouldNotBegin(), r.Fault == PermissionFault})
}

func (r *Record) UnmarshalJSON(data []byte) error {
	var stored storedRecord
	if err := json.Unmarshal(data, &stored); err != nil {
		return err
	}
	*r = Record(stored.recordFields)
	switch {
	case stored.Denied:
		r.Fault = PermissionFault
	case stored.Aborted:
		r.Fault = DiskFault
	case stored.Blameless:
		r.Fault = OutsideFault
	}
	if r.Phase == Undoing && r.LastGoodChanges != nil {
		r.Phase = Restoring
	}
	return nil
}
