"""A repository whose user signs with a real ssh key. No two ECDSA signatures are alike."""

import subprocess


def with_ssh_key(repo, passphrase=""):
    key, allowed = repo.path.parent / "key", repo.path.parent / "allowed"
    subprocess.run(["ssh-keygen", "-q", "-t", "ecdsa", "-N", passphrase, "-f", key], check=True)
    allowed.write_text(f"grace@example.invalid {key.with_suffix('.pub').read_text()}")
    config = {"gpg.format": "ssh", "user.signingKey": key, "gpg.ssh.allowedSignersFile": allowed}
    for name, value in (
        config | {"user.name": "Grace", "user.email": "grace@example.invalid"}
    ).items():
        repo.git("config", name, value)


def signers(repo, commits):
    """`G` for each commit with a good signature."""
    return repo.git("log", "--format=%G?", commits).split()
