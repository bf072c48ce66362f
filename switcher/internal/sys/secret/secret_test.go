package secret

import "testing"

func TestHideByFormAndName(t *testing.T) {
	for text, want := range map[string]string{
		"HTTPS_PROXY=http://me:p@ss/w@proxy:3128":               "HTTPS_PROXY=http://(hidden)@proxy:3128",
		"https_proxy='me:pw@proxy:3128'":                        "https_proxy='(hidden)@proxy:3128'",
		`Get "https://host/pod.yaml?sig=abc&x=1": EOF`:          `Get "https://host/pod.yaml?(hidden)": EOF`,
		"-VAULT_TOKEN=abc\n+DB_PASSWORD = \"two words\"\r\n":    "-VAULT_TOKEN=(hidden)\n+DB_PASSWORD = \"(hidden)\"\r\n",
		`A="--manifest-url-header=X:a b,Y:c -v=2"`:              `A="--manifest-url-header=(hidden) -v=2"`,
		`A="--manifest_url_header X:abc"`:                       `A="--manifest_url_header (hidden)"`,
		"+staticPodURLHeader:\n+  X-Id:\n+  - abc\n+maxPods: 5": "+staticPodURLHeader:\n+  (hidden)\n+  - (hidden)\n+maxPods: 5",
		`{"staticPodURLHeader": {"X": ["abc"]}, "maxPods": 5}`:  `{"staticPodURLHeader": (hidden), "maxPods": 5}`,
		"    client-key-data: LS0t":                             "    client-key-data: (hidden)",
		"it sent Bearer abcdefgh":                               "it sent Bearer (hidden)",
		"token abcdef.0123456789abcdef is wrong":                "token (hidden) is wrong",
	} {
		if got := Hide(text); got != want || Hide(got) != got {
			t.Errorf("%q is %q and then %q, want %q", text, got, Hide(got), want)
		}
	}
}

func TestWhatIsNoCredentialStays(t *testing.T) {
	for _, text := range []string{
		"--authentication-token-webhook=true --authorization-mode=Webhook --tls-private-key-file=/k --register-with-taints=key=v:NoSchedule",
		"--feature-gates=ServiceAccountToken=true,B=false", "client-key: /var/lib/kubelet/pki/kubelet-client-current.pem",
		"authorization: {mode: Webhook}", "the kubelet must first get a new credential: it has expired", "docker://pause:3@sha256:abc",
		"kubelet 1.34 still accepts --manifest-url-header and --address, but they are deprecated", "unix:///run/containerd/containerd.sock",
	} {
		if got := Hide(text); got != text {
			t.Errorf("%q is %q", text, got)
		}
	}
}

func TestKnownValuesAreHiddenWhereverTheyShow(t *testing.T) {
	var s Set
	s.Read("PROXY=http://kubelet:hunter2222@proxy\n", "--manifest-url-header=Authorization:Bearer 0123456789abcdefgh")
	s.Add("short", "kubelet-secret")
	for text, want := range map[string]string{
		`kubelet-switch: the kubelet rejects "hunter2222"`: `kubelet-switch: the kubelet rejects "(hidden)"`,
		"EnvVar{Name:DSN,Value:a,b c,ValueFrom:nil,}":      "EnvVar{Name:DSN,Value:(hidden),ValueFrom:nil,}",
		"cut short: 0123456789…":                           "cut short: (hidden)…",
		"cannot unmarshal `0123456...`":                    "cannot unmarshal `(hidden)...`",
		"bigger context ...|abcdefgh, x: 01234567|...":     "bigger context ...|(hidden), x: (hidden)|...",
	} {
		if got := s.Hide(text); got != want {
			t.Errorf("%q is %q, want %q", text, got, want)
		}
	}
}
