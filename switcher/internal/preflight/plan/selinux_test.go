package plan

import (
	"testing"

	"kubelet-switch/switcher/internal/sys/selinux"
)

func TestDomain(t *testing.T) {
	own := selinux.Start{Domain: "kubelet_t"}
	expect(t, Domain(selinux.Start{}, selinux.Start{}))
	expect(t, Domain(own, own))
	expect(t, Domain(own, selinux.Start{Unknown: "the distribution's kubelet is gone"}))
	expect(t, Domain(selinux.Start{Denied: "labelled var_lib_t"}, own), "error binary var_lib_t")
	expect(t, Domain(selinux.Start{Unknown: "permission denied"}, own), "warning unverified permission denied")
	expect(t, Domain(selinux.Start{Domain: "unconfined_service_t"}, own), "warning binary unconfined_service_t")
	expect(t, Domain(selinux.Start{Domain: "init_t", Inherited: true}, own), "error binary init_t")
}
