using System;
using System.Linq;

namespace Tidings.Tests
{
    /// <summary>What the scenarios cannot see of "resume", or make a real server answer.</summary>
    static class ResumeTests
    {
        // The manual's example, and then "a". The endings are "player:417503a".
        const string Packed = "'resume':{'steps':[-9,0,8,-10,7,-1,0],'endings':'cGxheWVyOjQxNzUwM2E=','checks':'AABBCCDD','automatic':1}";

        const string TheLongWay = "{'id':7,'subscribe':{'topic':'player:41','version':'AAAA'}} {'id':8,'subscribe':{'topic':'player:47','version':'BBBB'}} "
            + "{'id':9,'subscribe':{'topic':'player:503','version':'CCCC'}} {'id':10,'follow':{'topics':[{'topic':'a','version':'DDDD'}]}}";

        // The FNV-1a of the versions that each names.
        const string DigestAC = "194420160451931437", DigestBD = "2333764251364912645", DigestABCD = "11430925496825869773";

        const string Change = "'seq':'8','cells':[{'key':'k','field':'f','value':'v','ts':'1'}]";

        static readonly string[] Names = { "player:41", "player:47", "player:503", "a" };

        public static void TheManualsExampleIsPackedAsItSaysWithAutomaticTopicsLast()
        {
            Check.Equal("{'id':6," + Packed + "}", ComeBack(Holding(), 5).Sent());
        }

        public static void NamesArePackedAsUtf8AndMaySharePartOfACharacter()
        {
            Rig rig = AskingFor("\u00e8=AAAA", "\u00e9=BBBB", "\U0001F3C6=CCCC", "\U0001F3C7=DDDD");
            Check.Equal("{'id':7,'resume':{'steps':[-2,0,1,-4,0,3],'endings':'w6ip8J+Phoc=','checks':'AABBCCDD','automatic':0}}", ComeBack(rig, 6).Sent());
        }

        public static void ThreeCopiesAreTooFewToResume()
        {
            Check.Equal(true, ComeBack(AskingFor("a=AAAA", "b=BBBB", "c=CCCC"), 5).Sent().StartsWith("{'id':6,'subscribe':", StringComparison.Ordinal));
        }

        public static void ResumedTopicsAreFreshAndLiveAndOnlyThoseLeftGoTheLongWay()
        {
            Rig rig = AwaitingReply();
            rig.Give("{'id':6,'resumed':{'left':[1,3],'digest':'" + DigestAC + "'}}", "{'update':{'topic':'player:41'," + Change + "}}");
            Check.Equal("{'id':7,'subscribe':{'topic':'player:47','version':'BBBB'}} {'id':8,'follow':{'topics':[{'topic':'a','version':'DDDD'}]}}", rig.Sent());
            Check.Equal("player:41 player:503", Fresh(rig));
            Check.Equal("fresh fresh changed", rig.Events());
        }

        public static void AWrongDigestResumesNeitherAskedForNorAutomaticTopics()
        {
            Rig rig = AwaitingReply();
            rig.Give("{'id':6,'resumed':{'digest':'" + DigestAC + "'}}");
            Check.Equal(TheLongWay, rig.Sent());
            // The server takes them for resumed until it reads those commands.
            rig.Give("{'update':{'topic':'player:41'," + Change + "}}", "{'update':{'topic':'a'," + Change + "}}");
            Check.Equal("", rig.Events());
            rig.Give("{'id':7,'subscribed':{}}", "{'following':{'topic':'a'}}");
            Check.Equal("player:41 a", Fresh(rig));
        }

        public static void AnErrorInReplyToResumeSendsEveryTopicTheLongWay()
        {
            Rig rig = AwaitingReply();
            rig.Give("{'id':6,'error':{'code':'INVALID_ARGUMENT'}}");
            Check.Equal(TheLongWay, rig.Sent());
            Check.Equal("", rig.Events());
        }

        public static void ATopicThatIsUnsubscribedBeforeTheReplyStaysSoWhetherResumedOrLeft()
        {
            Rig rig = AwaitingReply();
            rig.Client.Unsubscribe("player:41");
            rig.Client.Unsubscribe("player:47");
            rig.Pass(0);
            Check.Equal("{'id':7,'unsubscribe':{'topic':'player:41'}} {'id':8,'unsubscribe':{'topic':'player:47'}}", rig.Sent());
            rig.Give("{'id':6,'resumed':{'left':[0,2],'digest':'" + DigestBD + "'}}");
            Check.Equal("{'id':9,'subscribe':{'topic':'player:503','version':'CCCC'}} {'id':10,'follow':{'topics':[]}}", rig.Sent());
            Check.Equal("a", Fresh(rig));
            Check.Equal("fresh", rig.Events());
        }

        public static void ATopicThatIsAskedForBeforeTheReplyWaitsForItsOwn()
        {
            Rig rig = AwaitingReply();
            rig.Client.Subscribe("a");
            rig.Give("{'id':6,'resumed':{'digest':'" + DigestABCD + "'}}");
            Check.Equal("{'id':7,'subscribe':{'topic':'a','version':'DDDD'}} {'id':8,'follow':{'topics':[]}}", rig.Sent());
            Check.Equal("player:41 player:47 player:503", Fresh(rig));
        }

        public static void AConnectionThatIsLostBeforeTheReplyIsResumedByTheNext()
        {
            Check.Equal("{'id':8," + Packed + "}", ComeBack(AwaitingReply(), 7).Sent());
        }

        // Each is TOPIC=VERSION.
        static Rig AskingFor(params string[] copies)
        {
            var rig = new Rig();
            int id = 2;
            foreach (string[] copy in copies.Select(text => text.Split('=')))
            {
                rig.Client.Subscribe(copy[0]);
                rig.Pass(0);
                rig.Give("{'id':" + id++ + ",'subscribed':{}}", "{'snapshot':{'topic':'" + copy[0] + "','version':'" + copy[1] + "'}}");
            }
            return rig;
        }

        static Rig Holding()
        {
            Rig rig = AskingFor("player:503=CCCC", "player:41=AAAA", "player:47=BBBB");
            rig.Give("{'following':{'topic':'a'}}", "{'snapshot':{'topic':'a','version':'DDDD'}}");
            return rig;
        }

        static Rig ComeBack(Rig rig, int connectId)
        {
            rig.Cut();
            rig.Pass(2);
            rig.Sent();
            rig.Admit(connectId);
            rig.Events();
            return rig;
        }

        // The id of its "resume" is 6.
        static Rig AwaitingReply()
        {
            Rig rig = ComeBack(Holding(), 5);
            rig.Sent();
            return rig;
        }

        static string Fresh(Rig rig) => string.Join(" ", Names.Where(rig.Client.IsFresh));
    }
}
