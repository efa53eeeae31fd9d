"""Secrets of many shapes, made up at run time, in the places where people and programs write them."""

import json
from base64 import urlsafe_b64encode
from string import ascii_letters, ascii_lowercase, ascii_uppercase, digits

BASE62, HEX, UPPER = ascii_letters + digits, "0123456789abcdef", ascii_uppercase + "234567"

# A prefix, an alphabet and a length. These keys need no label.
KEYS = [
    *((prefix, UPPER, 16) for prefix in ("AK" + "IA", "AS" + "IA")),
    *((f"{prefix}_", BASE62, 36) for prefix in ("ghp", "ghs", "npm", "hf", "gsk", "sk_live", "whsec", "r8")),
    *((f"{prefix}-", BASE62 + "-_", 48) for prefix in ("sk-proj", "sk-ant-api03", "glpat", "xai", "pypi")),
    *((prefix, HEX, 32) for prefix in ("sk-", "sk-or-v1-", "S" + "K", "shpat_", "dapi")),
    ("github_pat_", BASE62, 82),
    ("AI" + "za", BASE62 + "-_", 35),
    ("xox" + "b-1234567890-1234567890123-", BASE62, 24),
    ("ya29.", BASE62 + "-_", 120),
]

# Each of these holds a password, or a token, that has no shape of its own.
PASSWORDS = [
    "DB_PASSWORD=@\nDB_HOST=db",
    "     3\tPGPASSWORD=@\n     4\tPGHOST=db",
    "    3→SMTP_PASS='@'",
    'export CLIENT_SECRET="@" && make',
    "database:\n  password: @\n  port: 5432",
    'psql "host=db password=@ dbname=app"',
    '{"user": "app", "password": "@"}',
    "{'passwd': '@'}",
    'connect(host="db", password="@")',
    'password: str = "@"',
    'const dbPassword = "@";',
    "[client]\npassword = @\n",
    "<password>@</password>",
    "- name: DB_PASSWORD\n  value: @",
    '[{"name": "DB_PASSWORD", "value": "@"}]',
    "Server=db;User Id=sa;Password=@;Encrypt=true",
    "postgres://app:@\0db:5432/app",
    "redis://:@\0cache:6379",
    "psql --password @ --host db",
    "deploy --password=@",
    "mysql -u root -p@ shop",
    "sshpass -p '@' ssh host",
    "docker login -u me -p @ registry",
    "curl -u me:@ localhost",
    "CREATE USER app WITH PASSWORD '@';",
    "CREATE USER app IDENTIFIED BY '@';",
    "The password is @.",
    "password:\n  @",
    "| password | @ |",
    "get(url, auth=('me', '@'))",
    "my password for the database is @, thanks",
    "**Password:** `@`",
    "machine host login me password @",
    "ENV ADMIN_PASSWORD @",
    'os.environ.get("DB_PASSWORD", "@")',
    "\x1b[32mDB_PASSWORD\x1b[0m=@",
]
TOKENS = [
    "Authorization: Bearer @",
    "curl -H 'Authorization: Basic @' localhost",
    '-H "x-api-key: @"',
    '{"access_token":"@","expires_in":3600}',
    "aws_secret_access_key = @",
    "STRIPE_KEY=@",
    "SECRET_KEY_BASE=@",
    "apiKey: '@',",
    "token: @",
    "GET /v1/models?key=@&page=2",
    "AccountName=a;AccountKey=@;EndpointSuffix=b",
    "//registry/:_authToken=@",
    "Cookie: theme=dark; session=@",
    "https://@\0host/repo.git",
    "Here is my API key: @",
    "client-key-data: @",
]
SHAPES = [*KEYS, *PASSWORDS, *TOKENS, "jwt", "pem", "numbered pem"]


def made_up(shape, rng):
    """Return a text with a secret of this shape, and the pieces of it that must never be seen again."""

    def random(alphabet, length):
        return "".join(rng.choices(alphabet, k=length))

    if shape in KEYS:
        body = random(*shape[1:])
        text, pieces = f"It printed {shape[0]}{body} and stopped.", [body]
    elif shape == "jwt":
        claims = ({"alg": "HS256"}, {"sub": random(BASE62, 12)})
        parts = [urlsafe_b64encode(json.dumps(each).encode()).decode().rstrip("=") for each in claims]
        pieces = [parts[1], random(BASE62 + "-_", 43)]
        text = f"Got {parts[0]}.{'.'.join(pieces)} back."
    elif shape.endswith("pem"):
        pieces = [random(BASE62 + "+/", length) for length in (64, 64, 64, 22)]
        edges = [f"-----{edge} RSA PRIVATE" + " KEY-----" for edge in ("BEGIN", "END")]
        lines = [edges[0], *pieces[:-1], pieces[-1] + "==", edges[1]]
        text = "\n".join(line if shape == "pem" else f"{n:6}\t{line}" for n, line in enumerate(lines, 1))
    else:
        if shape in PASSWORDS:
            weak = (
                f"{random(ascii_lowercase, 7).title()}{random(digits, 4)}{rng.choice(['', '!', '_x', '#1'])}"
            )
            secret = rng.choice([weak, random(BASE62, 15) + random(digits, 1)])
        else:
            secret = random(rng.choice([BASE62, HEX, BASE62 + "-_"]), 40)
        text, pieces = shape.replace("@", secret).replace("\0", "@"), [secret]
    for _ in range(rng.choice([0, 0, 1, 2])):
        text = json.dumps({"output": f"Done.\n{text}\n"})
    return text, [part for piece in pieces for part in (piece[:10], piece[-10:])]
