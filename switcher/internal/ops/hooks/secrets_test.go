package hooks_test

import (
	"fmt"
	"strings"
	"testing"

	"kubelet-switch/switcher/internal/distro/policy"
	"kubelet-switch/switcher/internal/ops/status"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/testing/testnode"
)

// Published text holds no setting's value at all, so it can't leak a secret that kubelet-switch doesn't recognise.
func TestNoValueLeavesTheNode(t *testing.T) {
	const known, unknown = "KNOWN-" + testnode.Fatal, "UNKNOWN-" + testnode.Fatal
	for value, args := range map[string]string{known: "--manifest-url-header=X:" + known, unknown: "--provider-id=" + unknown} {
		withCopy(t, value, func(m *machine) {
			m.Write(paths.AdminUnits+"/kubelet.service.d/extra.conf", "[Service]\nEnvironment=KUBELET_EXTRA_ARGS="+args+"\n")
			local := testnode.JSON(m, use(m, "1.34", state.Failed))
			m.Wait(60)
			m.Reboot()
			local += fmt.Sprint(m.Reconcile())
			update(m, policy.Notify, changes{removes("1.33")})

			local += testnode.JSON(m, m.Report()) + strings.Join(m.Journal, "\n") + m.Read(paths.State+"/history.jsonl")
			m.Says(local, "it can't use --")
			m.Equal(fmt.Sprint(strings.Contains(local, value)), fmt.Sprint(value == unknown))
			m.Says(testnode.JSON(m, m.API.Events)+testnode.JSON(m, m.API.Annotations), "kubelet 1.34 exited at startup", "!KNOWN")
			m.Says(m.Read(paths.Notice)+status.Metrics(m.Report()), "exited at startup", "!KNOWN")
		})
	}
}
