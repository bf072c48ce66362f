package edits

import (
	"slices"

	"kubelet-switch/switcher/internal/kubelet/launch"
)

// WithFlag adds --flag=value to a variable of an environment file, and adds the variable if the file lacks it. It returns
// false if that can't be done without changing the meaning of anything else.
func WithFlag(data []byte, variable, flag, value string) ([]byte, bool) {
	if _, exists := launch.Variables(data)[variable]; !exists {
		if len(data) > 0 && data[len(data)-1] != '\n' {
			data = append(slices.Clip(data), lineEnd(data)...)
		}
		data = append(slices.Clip(data), variable+"="+lineEnd(data)...)
	}
	return withSetting(data, variable, setting{id: "--" + flag, value: "=" + value, text: "--" + flag + "=" + value}, nil)
}

// WithoutFlag removes a flag from a variable of an environment file, where that can be done safely.
func WithoutFlag(data []byte, variable, flag string) []byte {
	for settingsOf(launch.Variables(data)[variable]).index("--"+flag) >= 0 {
		cut, ok := withoutSetting(data, variable, "--"+flag)
		if !ok {
			break
		}
		data = cut
	}
	return data
}
