//go:build e2e

package controlplane_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/ops/upgrade/kubeadm"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/staticpod"
	"kubelet-switch/switcher/internal/testing/testnode"
	"kubelet-switch/switcher/internal/testing/testtree"
	"kubelet-switch/switcher/internal/version"
)

// says fails unless a text has each word. A word that begins with ! must be missing instead.
func (c cluster) says(text string, words ...string) {
	c.Helper()
	(&testnode.Machine{T: c.T}).Says(text, words...)
}

func (c cluster) passes() {
	c.Helper()
	for _, formerKubeadm := range []bool{true, false} {
		if found := c.check(formerKubeadm).Findings; len(found) > 0 {
			c.Fatalf("with the former kubeadm %t: %s", formerKubeadm, testnode.Findings(found))
		}
	}
}

func untouched(t *testing.T, from, to string) {
	c, _ := newCluster(t, from, to)
	const files = "find /etc/kubernetes /var/lib/kubelet /var/log -mindepth 1 ! -name tmp -printf '%p %s\n' | sort"
	before := c.sh(files)
	c.passes()
	c.says(c.sh(files)+".", before+".")
	etcd := `"object":"etcd"`
	if from == "1.29.4" { // it has the same etcd as 1.30.3
		etcd = "!" + etcd
	}
	c.says(fmt.Sprint(testnode.JSON(&testnode.Machine{T: t}, c.check(true).Changes)), "kube-apiserver:v"+to, "kube-proxy:v"+to, etcd)
}

func TestFullUntouchedClusters(t *testing.T) {
	t.Run("1.29 to 1.30", func(t *testing.T) { untouched(t, "1.29.4", "1.30.3") })
	t.Run("1.30 to 1.31", func(t *testing.T) { untouched(t, "1.30.3", "1.31.4") })
	t.Run("1.31 to 1.32", func(t *testing.T) { untouched(t, "1.31.4", "1.32.3") })
	t.Run("1.32 to 1.33", func(t *testing.T) { untouched(t, "1.32.3", "1.33.4") })
	t.Run("1.33 to 1.34", func(t *testing.T) { untouched(t, "1.33.4", "1.34.3") })
}

// follow does what a hint says, with the lines that it prints.
func (c cluster) follow(hint string) {
	c.Helper()
	first, rest, _ := strings.Cut(hint, "\n")
	var lines string
	for line := range strings.Lines(rest) {
		if !strings.HasPrefix(line, "  ") {
			break
		}
		lines += line[2:]
	}
	if m := regexp.MustCompile(`add these lines to the file (\S+):$`).FindStringSubmatch(first); m != nil {
		c.write(m[1], lines)
		return
	}
	c.says(first, "replace this section of its ClusterConfiguration")
	var config, section kubeadm.Section
	testtree.Must(c.T, errors.Join(yaml.Unmarshal([]byte(c.sh("kubectl -n kube-system get configmap kubeadm-config -o jsonpath={.data.ClusterConfiguration}")), &config), yaml.Unmarshal([]byte(lines), &section)))
	maps.Copy(config, section)
	text, err := yaml.Marshal(config)
	testtree.Must(c.T, err)
	c.write("/root/followed.yaml", string(text))
	c.sh("putcc /root/followed.yaml")
}

const (
	flag      = `flag() { sed -i "s|^    - $1$|&\n    - $2|" $M/$1.yaml; }; `
	volume    = `volume() { sed -i "s|^    volumeMounts:$|&\n    - {name: extra, mountPath: $2, readOnly: ${4:-true}}|; s|^  volumes:$|&\n  - {name: extra, hostPath: {path: $2, type: $3}}|" $M/$1.yaml; }; `
	container = `container() { sed -i "s|^    name: $1$|&\n    $2|" $M/$1.yaml; }; `
	server    = `server() { editcc -e "s|^apiServer:$|&\n  $1|"; }; `
	patch     = "kubectl -n kube-system patch "
	webhook   = `webhook() { echo "{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: rules}, webhooks: [{name: rules.lab.example,
		admissionReviewVersions: [v1], sideEffects: None, clientConfig: {service: {namespace: default, name: gone}}, rules: [{apiGroups: [''], apiVersions: [v1], operations: [$1], resources: [pods]}]}]}" |
		sed 1i--- | kubectl create -f -; sleep 2; }; `
)

// setups each give the findings that want describes, as "severity[id]" and words. With follow, the first one's hint must help.
var setups = []struct {
	name, setup, undo string
	want              []string
	follow            bool
}{
	{name: "encryption at rest, as the documentation sets it up", follow: true, setup: `mkdir /etc/kubernetes/enc
		echo '{apiVersion: apiserver.config.k8s.io/v1, kind: EncryptionConfiguration, resources: [{resources: [secrets], providers: [{identity: {}}]}]}' | sed 1i--- >/etc/kubernetes/enc/enc.yaml
		flag kube-apiserver --encryption-provider-config=/etc/kubernetes/enc/enc.yaml; volume kube-apiserver /etc/kubernetes/enc DirectoryOrCreate`,
		want: []string{"error[manifest]", "drop --encryption-provider-config", "volumeMounts[/etc/kubernetes/enc]", "kube-apiserver.yaml:16", "node1.example"}},
	{name: "a large audit log", follow: true, setup: `mkdir /var/log/audit; head -c 80M /dev/zero >/var/log/audit/log
		printf 'apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: None}]' >/var/log/audit/policy.yaml; volume kube-apiserver /var/log/audit Directory false
		flag kube-apiserver --audit-policy-file=/var/log/audit/policy.yaml; flag kube-apiserver --audit-log-path=/var/log/audit/log`,
		undo: `[ $(stat -c %s /var/log/audit/log) = 83886080 ]; rm -r /var/log/audit`, want: []string{"error[manifest]", "--audit-log-path"}},
	{name: "flags in two words, and with no value", follow: true, setup: `flag kube-controller-manager "--terminated-pod-gc-threshold\n    - '10'"; flag kube-controller-manager --contention-profiling`,
		want: []string{"error[manifest]", "--terminated-pod-gc-threshold=10", "--contention-profiling=true"}},
	{name: "an address of this node", follow: true, setup: `sed -i 's/bind-address=127.0.0.1/bind-address=192.0.2.10/; s/host: 127.0.0.1/host: 192.0.2.10/' $M/kube-scheduler.yaml`,
		want: []string{"error[manifest]", "--bind-address from 192.0.2.10 to 127.0.0.1", "kube-scheduler_kept+json.yaml"}},
	{name: "another advertised address", follow: true, setup: `sed -i 's/--advertise-address=.*/--advertise-address=192.0.2.77/' $M/kube-apiserver.yaml`, want: []string{"error[manifest]", "--advertise-address", "_kept+json"}},
	{name: "a variable", follow: true, setup: `container kube-apiserver 'env: [{name: HTTPS_PROXY, value: "http://proxy.example"}]'`, want: []string{"error[manifest]", "env[HTTPS_PROXY]", "extraEnvs"}},
	{name: "resources, a probe and a sidecar", follow: true, setup: `sed -i 's/cpu: 250m/cpu: "1"/; s/failureThreshold: 8/failureThreshold: 20/; s/^  hostNetwork: true/  - {name: kms, image: kms.example\/kms:1}\n&/' $M/kube-apiserver.yaml`,
		want: []string{"error[manifest]", "resources.requests.cpu from 1 to 250m", "livenessProbe.failureThreshold", "drop containers[kms]"}},
	{name: "a flag of kubeadm's was removed", follow: true, setup: `sed -i '/--enable-bootstrap-token-auth/d; /--allow-privileged/d' $M/kube-apiserver.yaml`, want: []string{"error[manifest]", "bring back --enable-bootstrap-token-auth"}},
	{name: "another registry", follow: true, setup: `sed -i 's|image: registry.k8s.io|image: mirror.example|' $M/kube-scheduler.yaml`, want: []string{"error[manifest]", "mirror.example/kube-scheduler:v1.34.3"}},
	{name: "etcd's quota", follow: true, setup: `flag etcd --quota-backend-bytes=8589934592`, want: []string{"error[manifest]", "etcd.yaml", "--quota-backend-bytes"}},
	{name: "etcd's quota, if etcd is left alone", setup: `flag etcd --quota-backend-bytes=8589934592; echo '  etcdUpgrade: false' >>/root/upgrade.yaml`},
	{name: "a member of etcd that has joined", setup: `flag etcd --initial-cluster-state=existing; sed -i 's|--initial-cluster=.*|&,node0=https://192.0.2.9:2380|' $M/etcd.yaml`},
	{name: "the same manifest in other words", setup: `sed -i 's/cpu: 100m/cpu: 0.1/; s/name: kubeconfig/name: credential/; s/$/\r/; 1s/^/\xef\xbb\xbf# edited\n/' $M/kube-scheduler.yaml`},
	{name: "credentials", setup: `container kube-apiserver 'env: [{name: VAULT_TOKEN, value: hvs123}, {name: DB_PASSWORD, value: pw1}, {name: HTTP_PROXY, value: "http://u:hunter22@proxy"}]'; flag kube-apiserver --oidc-client-secret=ab3`,
		want: []string{"error[manifest]", "VAULT_TOKEN", "write the real value", "!hvs123", "!pw1", "!hunter22", "!ab3"}},
	{name: "a new flag in kubeadm-config", setup: `server 'extraArgs: [{name: profiling, value: "false"}, {name: bind-address, value: 192.0.2.10}]'`},
	{name: "a removed flag", setup: `server 'extraArgs: [{name: cloud-provider, value: external}]'`, want: []string{"error[component]", "kube-apiserver v1.34.3 would not start", "unknown flag: --cloud-provider"}},
	{name: "a removed gate", setup: `editcc -e 's|^controllerManager: {}|controllerManager: {extraArgs: [{name: feature-gates, value: PodDisruptionConditions=true}]}|'`, want: []string{"error[component]", "PodDisruptionConditions"}},
	{name: "a removed admission plugin", setup: `server 'extraArgs: [{name: enable-admission-plugins, value: SecurityContextDeny}]'`, want: []string{"error[component]", "SecurityContextDeny"}},
	{name: "a removed API version", setup: `server 'extraArgs: [{name: runtime-config, value: batch/v2alpha1=true}]'`, want: []string{"error[component]", "v2alpha1"}},
	{name: "a file outside the volumes", setup: `printf 'apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: None}]' >/etc/kubernetes/audit.yaml; server 'extraArgs: [{name: audit-policy-file, value: /etc/kubernetes/audit.yaml}]'`,
		want: []string{"error[component]", "/etc/kubernetes/audit.yaml", "no such file"}},
	{name: "a bad configuration of an admission plugin", setup: `printf 'apiVersion: apiserver.config.k8s.io/v1\nkind: AdmissionConfiguration\nplugins: [{name: PodSecurity, configuration: {apiVersion: pod-security.admission.config.k8s.io/v9, kind: PodSecurityConfiguration}}]' >/etc/kubernetes/pki/admission.yaml
		server 'extraArgs: [{name: admission-control-config-file, value: /etc/kubernetes/pki/admission.yaml}]'`, want: []string{"error[component]", "PodSecurity"}},
	{name: "a scheduler plugin that is gone", setup: `printf 'apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\nclientConnection: {kubeconfig: /etc/kubernetes/scheduler.conf}\nprofiles: [{plugins: {score: {enabled: [{name: SelectorSpread}]}}}]' >/etc/kubernetes/scheduler.yaml
		editcc -e 's|^scheduler: {}|scheduler: {extraArgs: [{name: config, value: /etc/kubernetes/scheduler.yaml}], extraVolumes: [{name: config, hostPath: /etc/kubernetes/scheduler.yaml, mountPath: /etc/kubernetes/scheduler.yaml}]}|'`,
		want: []string{"error[component]", "SelectorSpread"}},
	{name: "a volume that is missing", setup: `server 'extraVolumes: [{name: oidc, hostPath: /etc/oidc.pem, mountPath: /etc/oidc.pem, pathType: File}]'`, want: []string{"error[component]", "/etc/oidc.pem does not exist"}},
	{name: "a volume within a read-only one", setup: `server 'extraVolumes: [{name: oidc, hostPath: /etc/passwd, mountPath: /etc/kubernetes/pki/oidc.pem, readOnly: true}]'`, want: []string{"error[component]", "read-only volume k8s-certs"}},
	{name: "a patch that holds the version", setup: `echo '[{"op": "add", "path": "/spec/containers/0/image", "value": "registry.k8s.io/kube-scheduler:v1.33.4"}]' >/root/patches/kube-scheduler+json.json`, want: []string{"error[component]", "is not v1.34.3"}},
	{name: "a copy of a manifest", setup: `cp $M/etcd.yaml $M/a-copy; cp $M/etcd.yaml $M/.hidden`, want: []string{"error[manifest]", "a-copy", "!hidden"}},
	{name: "an expired certificate that is renewed", setup: `sed 's/kind: ClusterConfiguration/&\ncertificateValidityPeriod: 1s/' /root/kubeadm.yaml >$B/short.yaml; kubeadm certs renew scheduler.conf --config $B/short.yaml`},
	{name: "an expired certificate of an external authority", setup: `sed 's/kind: ClusterConfiguration/&\ncertificateValidityPeriod: 1s/' /root/kubeadm.yaml >$B/short.yaml
		kubeadm certs renew front-proxy-client --config $B/short.yaml; rm /etc/kubernetes/pki/front-proxy-ca.key`, want: []string{"error[certificate]", "front-proxy-client.crt", "replace it"}},
	{name: "a dead webhook for deletions", setup: "webhook DELETE", undo: "kubectl delete validatingwebhookconfiguration rules; sleep 2", want: []string{"error[component]", "rules.lab.example"}},
	{name: "a quota for kube-system", setup: `kubectl -n kube-system create quota limited --hard limits.memory=1Ti; ` + patch + `quota limited --subresource status -p '{"status": {"hard": {"limits.memory": "1Ti"}, "used": {"limits.memory": "0"}}}'; sleep 1`,
		undo: "kubectl -n kube-system delete quota limited; sleep 1", want: []string{"error[component]", "limited"}},
	{name: "CoreDNS with more memory", follow: true, setup: `kubectl -n kube-system set resources deployment coredns --limits memory=512Mi; ` + patch + `deployment coredns -p '{"spec": {"template": {"spec": {"nodeSelector": {"dns": "yes"}}}}}'`,
		want: []string{"error[addon]", "kube-system/coredns", "memory from 512Mi to 170Mi", "nodeSelector.dns", "addon/coredns"}},
	{name: "CoreDNS scaled, restarted, and with its own Corefile", setup: `kubectl -n kube-system scale deployment coredns --replicas 5; kubectl -n kube-system rollout restart deployment/coredns daemonset/kube-proxy
		kubectl -n kube-system get configmap coredns kube-proxy -o yaml | sed 's/cache 30/cache 60/; s/mode: ""/mode: ipvs/' | kubectl replace -f -`},
	{name: "kube-proxy on some nodes", setup: patch + `daemonset kube-proxy -p '{"spec": {"template": {"spec": {"nodeSelector": {"proxy": "yes"}}}}}'`, want: []string{"error[addon]", "DaemonSet kube-system/kube-proxy", "proxy.disabled"}},
	{name: "kube-proxy was deleted", setup: `kubectl -n kube-system delete daemonset/kube-proxy configmap/kube-proxy`, want: []string{"warning[addon]", "DaemonSet kube-system/kube-proxy"}},
	{name: "kube-proxy was deleted, and is skipped", setup: `kubectl -n kube-system delete daemonset/kube-proxy; echo '  skipPhases: [addon/kube-proxy]' >>/root/upgrade.yaml`},
	{name: "anonymous access was removed", setup: `kubectl -n kube-public delete rolebinding kubeadm:bootstrap-signer-clusterinfo`, want: []string{"warning[addon]", "kubeadm:bootstrap-signer-clusterinfo", "bootstrap-token"}},
	{name: "a binding was edited", setup: `kubectl patch clusterrolebinding kubeadm:node-autoapprove-bootstrap --type json -p '[{"op": "add", "path": "/subjects/-", "value": {"kind": "Group", "name": "ours"}}]'`,
		want: []string{"error[addon]", "kubeadm:node-autoapprove-bootstrap", "ours"}},
	{name: "no room for the copy of etcd", setup: `mkdir -p /etc/kubernetes/tmp; mount -t tmpfs -o size=4m tmpfs /etc/kubernetes/tmp`, undo: "umount /etc/kubernetes/tmp", want: []string{"error[etcd]", "/etc/kubernetes/tmp"}},
	{name: "no room for the snapshot", setup: `mkdir -p /var/lib/kubelet-switch; mount -t tmpfs -o size=64k tmpfs /var/lib/kubelet-switch`, undo: "umount /var/lib/kubelet-switch", want: []string{"error[etcd]", "no snapshot"}},
}

func TestCIForesight(t *testing.T) {
	foresees(t, "encryption|removed gate|webhook|more memory|copy of etcd")
}

func TestFullForesight(t *testing.T) { foresees(t, "") }

func foresees(t *testing.T, pattern string) {
	all, _ := newCluster(t, "1.33.4", "1.34.3")
	all.passes()
	all.sh("mkdir /run/saved; cp -a /etc/kubernetes /root/upgrade.yaml /run/saved/; kubectl -n kube-system get configmap kubeadm-config -o jsonpath={.data.ClusterConfiguration} >/run/saved/config")
	for _, s := range setups {
		if !regexp.MustCompile(pattern).MatchString(s.name) {
			continue
		}
		t.Run(s.name, func(t *testing.T) {
			c := cluster{t, all.from, all.to}
			defer c.sh(s.undo + `
				rm -rf /etc/kubernetes/{manifests,enc} /root/patches/*; cp -a /run/saved/kubernetes /etc/; cp /run/saved/upgrade.yaml /root/; putcc /run/saved/config`)
			if strings.Contains(s.setup, "kubectl") {
				defer c.sh("rm -f /root/patches/*; kubectl -n kube-system delete deployment/coredns --ignore-not-found; for phase in bootstrap-token 'addon all'; do kubeadm init phase $phase --config /root/kubeadm.yaml; done")
			}
			c.sh(flag + volume + container + server + webhook + s.setup)
			if s.want == nil {
				c.passes()
				return
			}
			var found []finding.Finding
			for _, formerKubeadm := range []bool{true, false} {
				found = slices.DeleteFunc(c.check(formerKubeadm).Findings, func(f finding.Finding) bool { return f.ID == finding.Rehearsal })
				if c.says(testnode.Findings(found), s.want...); len(found) != 1 {
					t.Fatalf("want one finding: %s", testnode.Findings(found))
				}
			}
			if s.follow {
				c.follow(found[0].Hint)
				c.passes()
			}
		})
	}
	t.Run("without the components", func(t *testing.T) {
		c := cluster{t, all.from, all.to}
		u := c.upgrade(true)
		u.Programs, u.Unattended, u.Step.EtcdUpgrade = nil, true, false
		c.says(testnode.Findings(u.Check(t.Context(), c.dryRun(u)).Findings), "warning[rehearsal]", "kube-apiserver, kube-controller-manager, kube-scheduler", "!error")
	})
	t.Run("an alarm of etcd", func(t *testing.T) {
		c := cluster{t, all.from, all.to}
		c.sh(`member=$(` + askEtcd + `/v3/maintenance/status -d {} | grep -o '"member_id":"[0-9]*"' | cut -d: -f2); ` + askEtcd + `/v3/maintenance/alarm -d '{"action": "ACTIVATE", "alarm": "NOSPACE", "memberID": '$member'}'`)
		c.says(testnode.Findings(c.check(true).Findings), "error[etcd]: etcd has an alarm: NOSPACE")
	})
}

const askEtcd = "curl -sS --noproxy '*' --cacert /etc/kubernetes/pki/etcd/ca.crt --cert /etc/kubernetes/pki/etcd/server.crt --key /etc/kubernetes/pki/etcd/server.key https://127.0.0.1:2379"

// The manual's commands are run as they stand. Moving the manifests stops no pod here, so the test does that.
func TestCIRestoreEtcd(t *testing.T) {
	c, stop := newCluster(t, "1.33.4", "1.34.3")
	c.sh("kubectl create secret generic early --from-literal a=b")
	u := c.upgrade(false)
	snapshot, err := u.SaveSnapshot(t.Context(), "")
	testtree.Must(t, err)
	c.says(c.sh("stat -c '%a %U' "+snapshot+" "+paths.EtcdSnapshots), "600 root\n700 root")
	c.sh("kubectl delete secret early; kubectl create secret generic late")
	manual, err := os.ReadFile("../../../../../docs/upgrading.md")
	testtree.Must(t, err)
	_, section, _ := strings.Cut(string(manual), "## Restoring etcd")
	steps := regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(section, 3)
	c.sh(steps[0][1])
	stop()
	// etcdutl is the name that the restore has from etcd 3.5 on.
	c.sh(`etcdutl() { ETCDCTL_API=3 etcdctl "$@"; }; ` + strings.NewReplacer("SNAPSHOT", snapshot).Replace(steps[1][1]+steps[2][1]))
	c.start("tools", staticpod.Etcd)
	c.start(c.from, staticpod.APIServer)
	c.says(c.sh(awaitServer+"; kubectl get secrets -o name"), "secret/early", "!late")

	t.Run("of an external etcd, and only two are kept", func(t *testing.T) {
		c := cluster{t, c.from, c.to}
		c.sh("rm $M/etcd.yaml")
		u.Cluster.Etcd.External = &struct{}{}
		var last []string
		for _, first := range []string{snapshot, snapshot, ""} {
			time.Sleep(time.Second) // the names have whole seconds
			file, err := u.SaveSnapshot(t.Context(), first)
			testtree.Must(t, err)
			last = append(last, file)
			c.says(c.sh("ls "+paths.EtcdSnapshots+"/* | xargs")+".", cmp.Or(first, last[max(0, len(last)-2)])+" "+file+".")
			c.says(c.sh("ls "+paths.EtcdSnapshots+" | wc -l"), "2")
		}
	})
}

func TestFullRemovedAPI(t *testing.T) {
	c, _ := newCluster(t, "1.31.4", "1.32.3")
	c.sh("kubectl get --raw /apis/flowcontrol.apiserver.k8s.io/v1beta3/flowschemas")
	c.says(testnode.Findings(c.check(true).Findings), "warning[removed-api]", "flowcontrol.apiserver.k8s.io/v1beta3/flowschemas")
}

func TestBenchControlPlaneChecks(t *testing.T) {
	c, _ := newCluster(t, "1.33.4", "1.34.3")
	u := c.upgrade(true)
	var baseline, ours []time.Duration
	for range 9 {
		start := time.Now()
		d := c.dryRun(u)
		middle := time.Now()
		u.Check(t.Context(), d)
		baseline, ours = append(baseline, middle.Sub(start)), append(ours, time.Since(middle))
	}
	slices.Sort(baseline)
	slices.Sort(ours)
	fmt.Printf("BENCH checks of the control plane: %s, kubeadm's dry run %s, ratio %.2f, aim 2\n", ours[4], baseline[4], float64(ours[4])/float64(baseline[4]))
}

// Each step is stopped where it would wait for a kubelet.
func TestFullOptionsOfOldKubeadms(t *testing.T) {
	for _, release := range []string{"1.29.4", "1.30.3"} {
		for _, apply := range []string{"", "v" + release} {
			t.Run(release+" "+apply, func(t *testing.T) {
				c, _ := newCluster(t, release, release)
				c.sh("ln -sf /bin/true /usr/local/bin/crictl") // a stand-in, which tells these kubeadms that each image is present
				const options = "{patches: {directory: /root/patches}, etcdUpgrade: false, ignorePreflightErrors: [all]}"
				c.write("/root/upgrade.yaml", "apiVersion: kubeadm.k8s.io/v1beta4\nkind: UpgradeConfiguration\napply: "+options+"\nnode: "+options)
				c.write("/root/patches/kube-scheduler.yaml", "metadata: {labels: {patched: here}}")
				step, err := kubeadm.ReadStep(paths.Host, apply, "/root/upgrade.yaml")
				call, callErr := step.Call(version.Pinned(release).Minor)
				testtree.Must(t, errors.Join(err, callErr))
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				var said string
				err = c.upgrade(false).Kubeadm.Run(ctx, call, func(line string) {
					if said += line; strings.Contains(line, "Applied patch") {
						cancel()
					}
				})
				c.says(said+err.Error(), "Writing new Static Pod manifests", "Applied patch")
			})
		}
	}
}

func TestBenchSnapshot(t *testing.T) {
	c, stop := newCluster(t, "1.33.4", "1.34.3")
	u := c.upgrade(false)
	stop()
	c.sh(flag + "flag etcd --quota-backend-bytes=4000000000; flag etcd --unsafe-no-fsync; mkdir -p " + paths.State + "; mount --bind " + t.TempDir() + " " + paths.State)
	defer c.sh("umount " + paths.State)
	c.start("tools", staticpod.Etcd)
	c.sh(`printf '{"key": "eA==", "value": "%s"}' $(head -c 1000000 /dev/urandom | base64 -w0) >$B/put; sleep 5
		` + askEtcd + `'/v3/kv/put?[1-2000]' -d @$B/put >/dev/null`)
	debug.FreeOSMemory()
	testtree.Must(t, os.WriteFile("/proc/self/clear_refs", []byte("5"), 0)) // resets the peak
	start := time.Now()
	file, err := u.SaveSnapshot(t.Context(), "")
	took := time.Since(start)
	testtree.Must(t, err)
	start = time.Now()
	c.sh("ETCDCTL_API=3 etcdctl --cacert /etc/kubernetes/pki/etcd/ca.crt --cert /etc/kubernetes/pki/etcd/server.crt --key /etc/kubernetes/pki/etcd/server.key --endpoints https://127.0.0.1:2379 snapshot save " + paths.State + "/baseline")
	fmt.Printf("BENCH snapshot of %s bytes: %s, etcdctl %s; peak memory %s, aim 60 MB\n", c.sh("stat -c %s "+file), took, time.Since(start), c.sh("awk '/VmHWM/ {print $2 * 1024 / 1e6, \"MB\"}' /proc/1/status"))
}
