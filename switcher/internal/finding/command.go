package finding

// CommandError says why a command could not run at all.
type CommandError struct {
	// ID is usage, locked, permission, interrupted or io.
	ID      string `json:"id"`
	Message string `json:"message"`
}

func (e *CommandError) Error() string { return e.Message }
