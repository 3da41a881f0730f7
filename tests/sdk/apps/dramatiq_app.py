import dramatiq
import gate
from dramatiq.brokers.redis import RedisBroker
from podtide_app.dramatiq import Drain

broker = RedisBroker(url=gate.REDIS_URL)
broker.add_middleware(Drain())
dramatiq.actor(gate.work, broker=broker)
